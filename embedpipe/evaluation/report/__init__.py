"""The report of a model: one HTML file that works offline."""
