"""The saved model: its folder, and predicting with it."""
