"""What runs a trained model: its graph on ONNX Runtime, or its weights on torch."""
