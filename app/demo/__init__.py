"""A simulated study, written in the services' own formats."""
