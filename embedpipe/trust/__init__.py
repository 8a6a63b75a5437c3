"""How far a model's outputs can be trusted, from arrays alone."""
