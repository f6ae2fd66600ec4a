"""Fires, grids, sources, labels, samples, queries and map tiles."""
