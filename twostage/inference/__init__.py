"""Applying a trained model, and exporting it."""
