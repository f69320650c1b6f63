"""What is wrong with a dataset: duplicates, overlap and doubtful labels."""
