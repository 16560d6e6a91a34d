"""Measurements through the HTTP API. Run each as `python -m benchmarks.NAME --help`."""
