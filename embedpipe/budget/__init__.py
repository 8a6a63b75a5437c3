"""What a pipeline will cost (`plan run`), and the search for the best model in a time limit (`--budget`)."""
