"""The whole graph: its input, its outputs, and what a reader of the file needs to know."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper

from emfs_dask._version import __version__
from emfs_dask.errors import InputError
from emfs_dask.model.fitted import FittedModel
from emfs_dask.model.windows.recording import WindowInput
from emfs_dask.serving.onnx.columns import encoded_columns, failing_if
from emfs_dask.serving.onnx.graph import BOOL, DOUBLE, STRING, Graph, Tensor
from emfs_dask.serving.onnx.scores import model_scores
from emfs_dask.serving.onnx.windows import window_features

PRODUCER = "emfs-dask"
_OPSET, _ML_OPSET = 18, 2
_MOST_BYTES = 2**31 - 2**20  # of a protocol buffer


def build(fitted: FittedModel, windows: WindowInput | None, coverage: float | None) -> ModelProto:
    """For a model of at most one target."""
    graph, schema, classes = Graph(), fitted.schema, fitted.outputs.classes
    given, texts, titles = Tensor(graph, "input"), Tensor(graph, "categories"), schema.titles
    numeric = [title for column, title in enumerate(titles) if column not in schema.categories]
    shape: list[Any] = ["rows", len(numeric)]
    about: dict[str, Any] = {"columns": numeric if schema.names or schema.categories else None}
    if absent := fitted.result().absent:
        about["unused_columns"] = [titles[column] for column in absent]
    if bridge := fitted.result().bridge:
        if schema.categories or schema.dates or windows:
            raise InputError(
                "A bridge can be exported only for a table that has nothing but numbers."
            )
        shape, about["columns"] = ["rows", len(bridge.centre)], bridge.names
    if schema.categories:
        about["categorical_columns"] = [titles[column] for column in schema.categories]
    if schema.dates:
        about["date_columns"] = [titles[column] for column in schema.dates]
    far = [] if schema.offsets is None else np.flatnonzero(schema.offsets).tolist()
    if far or schema.dates:
        about["needs_float64"] = [titles[column] for column in sorted([*far, *schema.dates])]
    if windows and windows.is_trial:
        raise InputError("Trials differ in length, so their features cannot be exported.")
    if windows:
        shape = ["rows", windows.samples, len(windows.channels)]
        factors = windows.factors(windows.channels)
        about |= {"columns": windows.channels, "rate": windows.rate, "factors": factors.tolist()}
        given = given * factors
        given = window_features(given, windows.channels, windows.samples, windows.feature_set)
        given = given.take(windows.places, 1)
    x, lacks = encoded_columns(given, texts, fitted)
    scores = model_scores(x, fitted.models[-1])
    if (floor := fitted.result().floor) is not None:
        scores = (scores < floor).choose(0.0, scores)
    if lacks and schema.missing == "error":
        scores = scores + failing_if(lacks, "a value is NaN or infinite")
    if lacks:  # also after that check, which some runtimes let pass
        scores = (lacks > 0).choose(np.nan, scores)
    if classes is None:
        outputs = [_prediction(scores, flat=fitted.outputs.flat)]
    else:
        dropped = lacks if schema.missing == "drop" or classes.dtype != bool else None
        outputs = _classification(scores, dropped, classes, fitted.result().temperature)
        about["classes"] = classes.tolist()
    if coverage is not None:
        outputs.append(_covering(scores, fitted, coverage))
        about["coverage"] = float(coverage)
    n_bytes = sum(constant.ByteSize() for constant in graph.constants)
    if n_bytes > _MOST_BYTES:
        raise InputError(f"This model takes {n_bytes / 1e9:.1f} GB, and an ONNX file holds 2.1 GB.")
    inputs = [helper.make_tensor_value_info("input", DOUBLE, shape)] if numeric else []
    opsets = [helper.make_opsetid("", _OPSET)]
    if schema.categories:
        shape = ["rows", len(schema.categories)]
        inputs.append(helper.make_tensor_value_info("categories", STRING, shape))
        opsets.append(helper.make_opsetid("ai.onnx.ml", _ML_OPSET))
    model = helper.make_model(
        helper.make_graph(graph.nodes, PRODUCER, inputs, outputs, graph.constants),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name=PRODUCER,
        producer_version=__version__,
    )
    helper.set_model_props(model, {name: json.dumps(value) for name, value in about.items()})
    return model


def _prediction(scores: Tensor, *, flat: bool) -> Any:
    if flat:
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
    probabilities = _probabilities(scores, temperature)
    return [
        graph.output("label", graph.op("Gather", table, best), kind, ["rows"]),
        graph.output("probabilities", probabilities, DOUBLE, ["rows", len(classes)]),
    ]


def _probabilities(scores: Tensor, temperature: float) -> Tensor:
    return (scores / float(temperature)).op("Softmax", axis=1)


def _covering(scores: Tensor, fitted: FittedModel, coverage: float) -> Any:
    """As `FittedModel.covering`. A NaN is below nothing, so its row's set has all classes."""
    graph, bounds, count = scores.graph, fitted.bounds(coverage), fitted.outputs.count
    if fitted.outputs.classes is not None:
        probabilities = _probabilities(scores, fitted.result().temperature)
        is_out = probabilities < probabilities.max().op("Min", -bounds)
        return graph.output("set", is_out.op("Not"), BOOL, ["rows", count])
    ends = scores.op("Unsqueeze", [2]) + np.column_stack([-bounds, bounds])
    if fitted.outputs.flat:
        return graph.output("interval", ends.take(0, 1), DOUBLE, ["rows", 2])
    return graph.output("interval", ends, DOUBLE, ["rows", count, 2])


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
