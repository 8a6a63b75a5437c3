"""Each row's nearest rows, in its own table or in another."""
