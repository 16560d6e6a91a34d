"""A model's test set: keeping it, and scoring versions on it."""
