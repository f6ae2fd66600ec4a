"""One run: its job, its output folder, and what is out of date there."""
