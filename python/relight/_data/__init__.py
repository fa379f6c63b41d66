"""The position in the data, its loader, and streams."""
