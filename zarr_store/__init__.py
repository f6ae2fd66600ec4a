"""The cube format."""
