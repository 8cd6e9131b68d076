"""Candidates' stored predictions, and the figures that follow from them."""
