"""Running the experiments: their tasks, scratch files and saved probes."""
