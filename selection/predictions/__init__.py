"""Candidates' stored predictions, and the metrics computed from them."""
