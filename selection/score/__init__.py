"""`python -m selection.score`: variation, and a ranking, from features in files."""
