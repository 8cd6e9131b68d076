"""scikit-learn estimators, kept as ONNX graphs and run without torch."""
