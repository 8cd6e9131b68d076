"""Utilities that every package may use: errors, the console, atomic writes and table readers."""
