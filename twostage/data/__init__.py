"""Images and label tables in, one `Dataset` out."""
