"""The embeddings that a model keeps in place of its images."""
