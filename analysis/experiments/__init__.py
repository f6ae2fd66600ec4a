"""The built-in experiments, one module each. `analysis.registry` says what a module provides."""
