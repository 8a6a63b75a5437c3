"""Finding each row's most similar rows, in its own table or in another."""
