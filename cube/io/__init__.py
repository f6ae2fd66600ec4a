"""Reading raster and vector files."""
