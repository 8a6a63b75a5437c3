"""`embedpipe serve`: a model behind HTTP."""
