"""The types that the library returns and the HTTP API sends. They need only pydantic."""
