"""Launchers, which run jobs in local worker processes or as SLURM arrays."""
