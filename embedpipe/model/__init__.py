"""The saved model: its folder, and predicting with it."""

# The files at the top of a model folder.
MANIFEST = "model.json"
PIPELINE = "pipeline.toml"
REPORT = "report.html"
TRAINING_LOG = "training.jsonl"
