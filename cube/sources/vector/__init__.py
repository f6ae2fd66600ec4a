"""The `vector` source."""
