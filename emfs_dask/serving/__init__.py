"""Using a fitted model elsewhere: loading it with NumPy alone, and exporting it to ONNX."""
