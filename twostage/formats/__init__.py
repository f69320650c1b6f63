"""The stored formats, as typed records: caches, models and results."""
