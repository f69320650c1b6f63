"""Stage two: balancing techniques and a small head, on cached features."""
