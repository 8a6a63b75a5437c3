"""From a labelled table of texts or text pairs to a trustworthy model and a scored file."""

from embedpipe.errors import EmbedpipeError, GateError, InputError

__version__ = "0.1.0"
__all__ = ["EmbedpipeError", "GateError", "InputError"]
