"""Output formats. Each module has a `write` function that returns a report as text."""
