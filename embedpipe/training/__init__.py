"""Fine-tuning an encoder on one or more tasks."""
