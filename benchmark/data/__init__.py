"""Find, download, read, check and split data sets. `opening.open_dataset` is the entry point."""
