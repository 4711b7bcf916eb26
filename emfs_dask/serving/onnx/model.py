"""The whole graph: its input, its outputs, and what a reader of the file needs to know."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper

from emfs_dask._version import __version__
from emfs_dask.errors import InputError
from emfs_dask.model.predictor import Predictor
from emfs_dask.model.windows.recording import WindowInput
from emfs_dask.serving.onnx.columns import encoded_columns, failing_if
from emfs_dask.serving.onnx.graph import DOUBLE, STRING, Graph, Tensor
from emfs_dask.serving.onnx.scores import model_scores
from emfs_dask.serving.onnx.windows import window_features

PRODUCER = "emfs-dask"
_OPSET, _OPSET_FOR_TEXT, _ML_OPSET = 18, 20, 2
_MOST_BYTES = 2**31 - 2**20  # of a protocol buffer


def build(predictor: Predictor, windows: WindowInput | None) -> ModelProto:
    graph, schema = Graph(), predictor.schema
    given = Tensor(graph, "input")
    shape: list[Any] = ["rows", schema.n_columns]
    about: dict[str, Any] = {"columns": schema.names}
    if windows and windows.is_trial:
        raise InputError("Trials differ in length, so their features cannot be exported.")
    if windows:
        shape = ["rows", windows.samples, len(windows.channels)]
        factors = windows.factors(windows.channels)
        about = {"columns": windows.channels, "rate": windows.rate, "factors": factors.tolist()}
        given = given * factors
        given = window_features(given, windows.channels, windows.samples, windows.feature_set)
        given = given.take(windows.places, 1)
    x, lacks = encoded_columns(given, predictor)
    scores = model_scores(x, predictor.model)
    if lacks and predictor.missing == "error":
        scores, lacks = scores + failing_if(lacks, "a value is NaN or infinite"), None
    elif lacks:
        scores = scores + graph.op("Gather", [0.0, np.nan], lacks)
    if predictor.classes is None:
        outputs = [_prediction(scores, predictor)]
    else:
        outputs = _classification(scores, lacks, predictor.classes, predictor.temperature)
        about["classes"] = predictor.classes.tolist()

    n_bytes = sum(constant.ByteSize() for constant in graph.constants)
    if n_bytes > _MOST_BYTES:
        raise InputError(f"This model takes {n_bytes / 1e9:.1f} GB, and an ONNX file holds 2.1 GB.")
    source = helper.make_tensor_value_info("input", STRING if schema.categories else DOUBLE, shape)
    opsets = [helper.make_opsetid("", _OPSET_FOR_TEXT if schema.categories else _OPSET)]
    if schema.categories:
        opsets.append(helper.make_opsetid("ai.onnx.ml", _ML_OPSET))
    model = helper.make_model(
        helper.make_graph(graph.nodes, PRODUCER, [source], outputs, graph.constants),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name=PRODUCER,
        producer_version=__version__,
    )
    helper.set_model_props(model, {name: json.dumps(value) for name, value in about.items()})
    return model


def _prediction(scores: Tensor, predictor: Predictor) -> Any:
    if predictor.flat:
        return scores.graph.output("prediction", scores.take(0, 1), DOUBLE, ["rows"])
    return scores.graph.output("prediction", scores, DOUBLE, ["rows", "outputs"])


def _classification(
    scores: Tensor, lacks: Tensor | None, classes: np.ndarray, temperature: float
) -> list[Any]:
    graph, best = scores.graph, scores.op("ArgMax", axis=1, keepdims=0)
    labels = classes.tolist()
    if lacks:  # such a row gets one more label, which is no class
        best = (lacks.take(0, 1) > 0).choose(len(labels), best)
        labels.append({str: "", float: np.nan}.get(type(labels[0]), np.iinfo(np.int64).min))
    table = np.array(labels)
    if table.dtype.kind not in "biU" and not isinstance(labels[0], float):
        raise InputError("Classes that do not fit in 64-bit integers cannot be exported.")
    kind = STRING if table.dtype.kind == "U" else helper.np_dtype_to_tensor_dtype(table.dtype)
    probabilities = (scores / float(temperature)).op("Softmax", axis=1)
    return [
        graph.output("label", graph.op("Gather", table, best), kind, ["rows"]),
        graph.output("probabilities", probabilities, DOUBLE, ["rows", len(classes)]),
    ]


def describe(model: ModelProto) -> dict[str, Any]:
    def entry(value: Any) -> dict[str, Any]:
        tensor = value.type.tensor_type
        return {
            "name": value.name,
            "type": TensorProto.DataType.Name(tensor.elem_type).lower(),
            "shape": [axis.dim_param or axis.dim_value for axis in tensor.shape.dim],
        }

    return {
        "inputs": [*map(entry, model.graph.input)],
        "outputs": [*map(entry, model.graph.output)],
        **{item.key: json.loads(item.value) for item in model.metadata_props},
    }
