"""The study file, its template, and its descriptors and combinations."""
