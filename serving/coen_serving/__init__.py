"""The CoEn server and command line."""

KEY_VARIABLE = "COEN_API_KEY"
"""The environment variable that holds the key, for the server and for commands."""
