"""Variation, and a ranking, from features that other programs wrote to files."""
