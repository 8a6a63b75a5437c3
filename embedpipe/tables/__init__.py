"""Users' tables, read and written in chunks, with every cell kept as typed."""
