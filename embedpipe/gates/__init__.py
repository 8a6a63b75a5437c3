"""What a model must show before it replaces another, or passes a test."""
