"""Figures of computed results.

Each module describes its figures as `Plate` objects, and only `drawing` loads matplotlib.
"""
