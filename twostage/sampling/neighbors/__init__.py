"""Exact nearest neighbours, searched once and shared between techniques and folds."""
