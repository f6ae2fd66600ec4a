"""The arguments and output of queries."""
