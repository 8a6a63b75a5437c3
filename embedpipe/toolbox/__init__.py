"""Tokenizer training, text generation, and the sizes and scaling laws of transformers."""
