"""These are look-alikes of Slurm's commands, for `swath wrap`."""
