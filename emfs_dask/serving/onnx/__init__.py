"""A fitted model as an ONNX graph. Each step mirrors one in ``model/``, in float64."""
