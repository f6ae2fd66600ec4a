"""One small read from each data service, to tell whether it can be used from here."""
