"""Stage one: images in, a feature cache out."""
