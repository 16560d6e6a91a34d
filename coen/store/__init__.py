"""The version store."""
