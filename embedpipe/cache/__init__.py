"""The embedding cache, which stores one vector for each text and encoder."""
