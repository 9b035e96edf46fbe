"""Models as ONNX graphs, which run without torch and in one call."""
