"""The CoEn server and command line."""

KEY_VARIABLE = "COEN_API_KEY"
"""The environment variable from which commands take their key."""
STORE_VARIABLE = "COEN_STORE"
"""Names the store, for commands and for Serve's proxy, which finds the keys there."""
