"""Tokenizers, decoders, and the arithmetic of transformers."""
