"""Labels, distances, samples and moved scars."""
