"""One run: data, backbones, the training loop and the run store."""
