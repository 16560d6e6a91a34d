"""How the default recipe learns a task: ToP, enhancement and prompt training."""
