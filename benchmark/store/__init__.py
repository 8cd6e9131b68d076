"""The run store: the only code that knows the on-disk format (see docs/storage.md)."""
