"""From labelled sites and an unlabelled one to a model, its predictions and its card."""
