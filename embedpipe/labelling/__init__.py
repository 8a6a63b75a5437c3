"""Active learning: choosing the texts that a person should label, and keeping their answers."""
