"""The table of techniques, their SPECs and their samplers."""
