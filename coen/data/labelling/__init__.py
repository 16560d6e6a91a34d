"""Finding which image has which label: by folders, or by label files."""
