"""What heads read: blocks of features, from vectors and from the texts themselves."""
