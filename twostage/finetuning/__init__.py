"""The full-backbone stage: the four runs of the focal-loss study, and one of our own."""
