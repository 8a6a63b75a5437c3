"""Encoders: loading a checkpoint, and turning texts into pooled vectors."""
