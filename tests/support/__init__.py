"""Local servers and simulated data, for tests and benchmarks."""
