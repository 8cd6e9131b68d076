"""Networks that turn inputs into feature vectors. `catalogue.build_backbone` builds one by name."""
