"""Texts to pooled vectors."""
