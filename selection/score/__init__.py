"""Keeps `python -m selection.score`, which is `shiftbed score`."""
