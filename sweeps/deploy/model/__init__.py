"""A model as a folder of its own, which predicts without its sweep or a download."""
