"""Data cubes from fire perimeters."""
