"""A trained model: predicting with it, its file, the bundled ones, and its export to ONNX."""
