"""Small models over feature blocks."""
