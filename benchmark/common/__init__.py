"""What every package may use: the error class, the console, atomic writes and tables."""
