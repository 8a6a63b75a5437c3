"""Streaming a file of any size through a model or an encoder."""
