"""Starting the application, on this machine or on a Ray cluster."""
