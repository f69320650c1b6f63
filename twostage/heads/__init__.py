"""The small classifiers that are trained on features, with their losses and recipes."""
