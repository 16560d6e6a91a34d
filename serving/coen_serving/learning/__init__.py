"""Accepting tasks, and the learner that carries them out."""
