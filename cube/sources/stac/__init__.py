"""The `stac` source."""
