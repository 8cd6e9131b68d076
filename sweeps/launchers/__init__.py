"""Ways to get jobs done: worker processes on this machine, or SLURM arrays."""
