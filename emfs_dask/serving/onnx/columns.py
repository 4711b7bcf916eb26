"""From the input tensor to a model's encoded columns: parsing, filling and `Schema.encode`."""

from __future__ import annotations

import re

import numpy as np

from emfs_dask.model.categories import EMPTY
from emfs_dask.model.predictor import LARGEST, Predictor
from emfs_dask.model.schema import Schema
from emfs_dask.serving.onnx.graph import DOUBLE, INT64, Tensor

_EMPTY_TEXTS = ("", "nan", "NaN", "None", "<NA>")
"""How an empty cell comes out when a table is turned into text."""
_NUMBER = r"(?i)\s*[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)\s*"


def encoded_columns(given: Tensor, predictor: Predictor) -> tuple[Tensor, Tensor | None]:
    """(rows, encoded) float64; and (rows, 1), 1 where a row lacks a value that is not filled."""
    schema, graph = predictor.schema, given.graph
    indicators = [_indicators(given.take([c], 1), v) for c, v in schema.categories.items()]
    numeric = np.delete(np.arange(schema.n_columns), list(schema.categories))
    if not len(numeric):
        return graph.join(indicators, 1), None
    x = _parsed(given.take(numeric, 1)) if schema.categories else given
    is_present, lacks = x.op("Abs") < (LARGEST if predictor.missing == "error" else np.inf), None
    if predictor.missing in ("error", "drop"):
        lacks = _any(is_present.op("Not"))
    has_means = predictor.missing == "mean" and schema.means is not None
    x = is_present.choose(x, np.asarray(schema.means)[numeric] if has_means else 0.0)
    if reduction := schema.reduction:
        columns = [_less_offsets(x.take(reduction.kept, 1), schema)]
        if reduction.n_axes:
            columns.append(x.take(reduction.pooled, 1) @ reduction.axes.astype(float))
        return graph.join(columns, 1), lacks
    return graph.join([_less_offsets(x, schema), *indicators], 1), lacks


def failing_if(flags: Tensor, reason: str) -> Tensor:
    """0.0 for each flag that is 0. A 1 fails the run, at a node whose name is the ``reason``.

    ONNX has no assertion, but an index out of bounds is an error.
    """
    zeros = flags.graph.op("Gather", [0.0], flags, axis=0)
    flags.graph.nodes[-1].name = reason
    return zeros


def _any(mask: Tensor) -> Tensor:
    return (mask.cast(DOUBLE).sum(1) > 0.0).cast(INT64)


def _less_offsets(x: Tensor, schema: Schema) -> Tensor:
    return x if schema.offsets is None else x - schema.offsets[schema.numeric]


def _parsed(texts: Tensor) -> Tensor:
    """Text is checked first, since a runtime would read ``3,5`` as 3."""
    spellings = dict.fromkeys(_EMPTY_TEXTS, "nan") | {"True": "1", "False": "0"}
    place = _looked_up(texts, {text: place for place, text in enumerate(spellings)})
    texts = (place < 0).choose(texts, texts.graph.op("Gather", [*spellings.values()], place))
    is_number = texts.op("RegexFullMatch", pattern=_NUMBER)
    zeros = failing_if(_any(is_number.op("Not")), "a numeric column holds text")
    return is_number.choose(texts, "0").cast(DOUBLE) + zeros


def _indicators(texts: Tensor, values: list[str]) -> Tensor:
    """A value that the model does not know leaves them all at 0."""
    places = {value: place for place, value in enumerate(values)}
    spellings = {f"{v}.0": place for v, place in places.items() if re.fullmatch(r"-?\d+", v)}
    if EMPTY in places:
        spellings |= dict.fromkeys(_EMPTY_TEXTS, places[EMPTY])
    return _looked_up(texts, spellings | places).op("Equal", np.arange(len(values))).cast(DOUBLE)


def _looked_up(texts: Tensor, table: dict[str, int]) -> Tensor:
    entries = {"keys_strings": [*table], "values_int64s": [*table.values()], "default_int64": -1}
    return texts.op("LabelEncoder", domain="ai.onnx.ml", **entries)
