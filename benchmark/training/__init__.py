"""One run: its batches, updates, evaluations and checkpoints."""
