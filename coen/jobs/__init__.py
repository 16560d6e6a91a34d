"""Making the next version from a task, a correction, an edit or an import."""
