"""From the input tensors to a model's encoded columns, as `FittedModel.apply` makes them."""

from __future__ import annotations

import unicodedata
from typing import Any

import numpy as np

from emfs_dask.model.categories import category_places, spellings
from emfs_dask.model.dates import CYCLES, DAY, WEEKDAY_OF_1970, WEEKDAYS
from emfs_dask.model.fitted import FittedModel
from emfs_dask.model.rows import LARGEST
from emfs_dask.model.schema import FILLS, Schema
from emfs_dask.serving.onnx.graph import DOUBLE, INT64, Tensor

_EMPTY_TEXTS = ("", "nan", "NaN", "None", "<NA>")
"""How an empty cell comes out when a table is turned into text."""


def encoded_columns(x: Tensor, texts: Tensor, model: FittedModel) -> tuple[Tensor, Tensor | None]:
    """(rows, encoded) float64; and (rows, 1), 1 where a row lacks a value that is not filled.

    ``x`` has the numeric columns and the dates, and ``texts`` the categorical ones.
    """
    encoded, lacks = _encoded(_as_source(x, model), texts, model)
    if absent := model.result().absent:
        encoded = encoded * (~model.schema.encoded_from(absent)).astype(float)
    return encoded, lacks


def _as_source(x: Tensor, model: FittedModel) -> Tensor:
    """As `Result.as_source`, after any bridge."""
    result, schema = model.result(), model.schema
    given = np.delete(np.arange(schema.n_columns), list(schema.categories))
    if transfer := result.transfer:
        places = np.searchsorted(given, transfer.columns)
        own = x if transfer.is_bridge else x.take(places, 1)
        is_present = own.op("Abs") < np.inf
        moved = is_present.choose(own - transfer.centre, 0.0) @ transfer.left @ transfer.right
        moved = moved + transfer.shift
        if transfer.gains is not None:
            order = np.arange(len(given))
            order[places] = len(given) + np.arange(len(places))
            x = x.graph.join([x, own * transfer.gains + moved], 1).take(order, 1)
        elif schema.missing in FILLS:
            x = moved
        else:
            x = (_any(is_present.op("Not")) > 0).choose(np.nan, moved)
    is_absent = np.isin(given, result.absent)
    return x.graph.op("Where", is_absent, 0.0, x) if is_absent.any() else x


def _encoded(x: Tensor, texts: Tensor, model: FittedModel) -> tuple[Tensor, Tensor | None]:
    schema, graph = model.schema, x.graph
    codes = {
        column: _codes(texts.take([place], 1), values)
        for place, (column, values) in enumerate(schema.categories.items())
    }
    effects = [graph.op("Gather", own, codes[c].take(0, 1)) for c, own in schema.effects.items()]
    flags = [_one_of(codes[c], np.arange(n)) for c in codes if (n := len(schema.indicated(c)))]
    given = np.delete(np.arange(schema.n_columns), list(schema.categories))
    if not len(given):
        return graph.join([*effects, *flags], 1), None
    is_present, lacks = x.op("Abs") < (LARGEST if schema.missing == "error" else np.inf), None
    if schema.missing in ("error", "drop"):
        lacks = _any(is_present.op("Not"))
    x = is_present.choose(x, model.means()[given] if schema.missing == "mean" else 0.0)
    if reduction := schema.reduction:
        columns = [_less_offsets(x.take(reduction.kept, 1), schema)]
        if reduction.n_axes:
            columns.append(x.take(reduction.pooled, 1) @ reduction.axes.astype(float))
        return graph.join(columns, 1), lacks

    def pick(values: Tensor, columns: Any) -> Tensor:
        return values.take(np.searchsorted(given, columns), 1)

    numbers = [_less_offsets(pick(x, schema.numeric), schema)] if len(schema.numeric) else []
    days = {column: pick(x, [column]) / DAY for column in schema.dates}
    dates, weekdays = _dates(schema, days, {column: pick(is_present, [column]) for column in days})
    gaps = [pick(is_present, schema.gaps).op("Not").cast(DOUBLE)] if schema.gaps else []
    return graph.join([*numbers, *effects, *dates, *flags, *weekdays, *gaps], 1), lacks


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


def _dates(
    schema: Schema, days: dict[int, Tensor], is_given: dict[int, Tensor]
) -> tuple[list[Tensor], list[Tensor]]:
    """The dates' encoded columns: those that are numbers, and the weekdays' indicators."""
    numbers, weekdays = [], []
    for column, own in schema.dates.items():
        day, given = days[column], is_given[column]
        numbers.append(given.choose(day.clip(own.first, own.last), own.mean) - own.first)
        for cycle in own.cycles:
            turns = day / CYCLES[cycle]
            angle = (turns - turns.op("Floor")) * (2 * np.pi)
            numbers += [given.choose(wave, 0.0) for wave in (angle.op("Sin"), angle.cos())]
        if own.weekly:
            weekday = (day.op("Floor").cast(INT64) + WEEKDAY_OF_1970).op("Mod", len(WEEKDAYS))
            weekdays.append(_one_of(given.choose(weekday, -1), np.arange(len(WEEKDAYS))))
    for a, b in schema.date_pairs:
        usual = schema.dates[b].mean - schema.dates[a].mean
        numbers.append(is_given[a].op("And", is_given[b]).choose(days[b] - days[a], usual))
    return numbers, weekdays


def _one_of(codes: Tensor, wanted: np.ndarray) -> Tensor:
    return codes.op("Equal", wanted).cast(DOUBLE)


def _codes(texts: Tensor, values: list[str]) -> Tensor:
    """A value that the model does not know gets the next code.

    ONNX cannot rewrite text, so the table lists the usual ways of writing each value, and holds
    those of them that `category_places` matches.
    """
    other = len(values)
    forms = {form for text in spellings(tuple(values)) for form in _forms(text)}
    listed = sorted({f"{a}{form}{b}" for form in forms for a in ("", " ") for b in ("", " ")})
    places = category_places(listed, values, other).tolist()
    table = {text: place for text, place in zip(listed, places, strict=False) if place < other}
    table = dict.fromkeys([*_EMPTY_TEXTS, " "], places[-1]) | table
    entries = {"keys_strings": [*table], "values_int64s": [*table.values()], "default_int64": other}
    return texts.op("LabelEncoder", domain="ai.onnx.ml", **entries)


def _forms(text: str) -> list[str]:
    if text in ("True", "False"):
        return [text, text.lower(), text.upper()]
    if text.removeprefix("-").isdecimal():
        return [sign + text + end for sign in ("", "+") for end in ("", ".0", ".00", ".000")]
    return [text, unicodedata.normalize("NFD", text)]
