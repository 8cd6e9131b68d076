"""Hydra configs, grids expanded into frozen job lists, and launchers."""
