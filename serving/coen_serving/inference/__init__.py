"""Answering requests: choosing the version, and batching."""
