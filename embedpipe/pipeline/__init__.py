"""The stages as a graph of cached nodes, and its runner."""
