"""How a scheduler's commands get run."""
