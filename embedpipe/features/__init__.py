"""The features that heads read, computed from vectors and from the texts themselves."""
