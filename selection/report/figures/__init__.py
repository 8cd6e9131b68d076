"""Figures of computed results, as `Figure` blocks. Only `formats.image` loads matplotlib."""
