"""The built-in experiments, one module each. docs/adding-an-experiment.md says what one provides."""
