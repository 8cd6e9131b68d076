"""`shiftbed score`: variation, and a ranking, from features in files."""
