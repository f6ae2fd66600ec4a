"""The steps of a run. Their tasks load, call and save on workers."""
