"""Judging a version: cross-validation, the report's figures, and the guard."""
