"""The task queue and its uploads, kept in the store."""
