"""Fire perimeters."""
