"""Atomic files, checkpoints, workers, threads and progress."""
