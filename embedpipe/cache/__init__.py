"""The per-text embedding cache."""
