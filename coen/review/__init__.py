"""The review queue: the images that a model was least sure of, kept for a person to label."""
