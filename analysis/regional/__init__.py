"""The statistics of regional maps: fire density, the model's stages, the usual forest and their scores."""
