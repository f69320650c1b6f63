"""Finding the same picture twice from its pixels."""
