"""Read points, areas, statistics and look-alike pixels from finished cubes, without a cluster."""
