"""Stage two: candidates, the sweep that compares them, and the final model."""
