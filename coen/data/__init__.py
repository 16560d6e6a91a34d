"""Reading input: from a folder or archive to labelled files, and from a file to pixels."""
