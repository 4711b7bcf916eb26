"""A model's input columns and how they become numbers, and what its outputs mean."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from emfs_dask.errors import InputError
from emfs_dask.model.dates import DAY, WEEKDAYS, DateColumn, weekdays
from emfs_dask.model.reduction import Reduction
from emfs_dask.model.transfer import Transfer

FILLS = ("mean", "zero")
"""The settings of ``missing`` that fill a gap."""
_MOST_PAIRED_DATES = 5


@dataclass(frozen=True)
class Schema:
    """The *encoded* columns are, in this order:

    1. the numeric columns;
    2. the effects of each many-valued categorical column;
    3. each date's days and cycles, and then the days between pairs of dates;
    4. 0/1 indicators: of categories, of weekdays, and of gaps.

    A wide, sparse table has only the encoded columns of its `Reduction`.

    Attributes
    ----------
    names : the input columns' names, or None if they have none
    categories : the values that the source has, by the position of their column. Any other value
        leaves all of that column's effects and indicators at 0.
    indicators : how many of its first values have an indicator, for a column where not all do
    effects : for those columns, (values + 1, effects): the target encoding of each value
    effect_names : the classes or outputs that the effects are on
    dates : by the position of their column
    gaps : the columns that had gaps in the source, and have an indicator of them
    offsets : (columns,) float64, or None. They are subtracted before the rows become float32,
        whose seven digits would otherwise be spent on the offset.
    means : (columns,) of the sources, which ``missing="mean"`` fills in; or None
    reduction : or None. With one, only the kept columns have offsets and means.
    missing : what NaN or infinity does: "error", "drop", "mean" or "zero"
    numbered : whether columns with no names came in a frame, and so have the labels 0, 1, 2...
    columns : how a target's columns are matched: "same", "shared" or "interpolate"
    optional, bridge : the columns that an input may lack, and what takes its own to the source's.
        They depend on whose rows it holds, so only `FittedModel.schema_for` sets them.
    """

    n_columns: int
    names: list[str] | None = None
    categories: dict[int, list[str]] = field(default_factory=dict)
    offsets: np.ndarray | None = None
    means: np.ndarray | None = None
    reduction: Reduction | None = None
    missing: str = "error"
    numbered: bool = False
    indicators: dict[int, int] = field(default_factory=dict)
    effects: dict[int, np.ndarray] = field(default_factory=dict)
    effect_names: Sequence[str] = ()
    dates: dict[int, DateColumn] = field(default_factory=dict)
    gaps: Sequence[int] = ()
    columns: str = "same"
    optional: Sequence[int] = ()
    bridge: Transfer | None = None

    @property
    def titles(self) -> Sequence[object]:
        """What a message calls the input columns."""
        return self.names or range(self.n_columns)

    @cached_property
    def numeric(self) -> np.ndarray:
        """The positions of the columns that are encoded as they are, and come first."""
        if self.reduction:
            return self.reduction.kept
        return np.delete(np.arange(self.n_columns), [*self.categories, *self.dates])

    @property
    def n_measured(self) -> int:
        """The first so many encoded columns can drift. The others stand for categories or dates."""
        return len(self.numeric) + (self.reduction.n_axes if self.reduction else 0)

    @property
    def effect_columns(self) -> list[int]:
        """Among the encoded ones. In a fit, a source row has other values there than later."""
        count = len(self.effects) * len(self.effect_names)
        return list(range(self.n_measured, self.n_measured + count))

    @property
    def day_columns(self) -> list[int]:
        """The encoded columns of the time itself, in which every later row lies at the end."""
        widths = [len(own.names("")) for own in self.dates.values()]
        return np.cumsum([self.n_measured + len(self.effect_columns), *widths])[:-1].tolist()

    @property
    def calendar_columns(self) -> list[int]:
        """The encoded columns of the time and its cycles, such as the season."""
        first = self.n_measured + len(self.effect_columns)
        return list(range(first, self.n_encoded - self.n_indicators - len(self.date_pairs)))

    @property
    def date_pairs(self) -> list[tuple[int, int]]:
        """A time from order to delivery, or an age, means the same at any later date."""
        return list(combinations(list(self.dates)[:_MOST_PAIRED_DATES], 2))

    def indicated(self, column: int) -> list[str]:
        """The values of a categorical column that have an indicator."""
        return self.categories[column][: self.indicators.get(column)]

    @cached_property
    def inputs(self) -> np.ndarray:
        """The input column that each encoded one comes from. -1 for an axis, which has many."""
        axes = np.full(self.n_measured - len(self.numeric), -1)
        derived = [column for column, _ in self._derived(range(self.n_columns))]
        return np.concatenate([self.numeric, axes, np.array(derived, dtype=int)])

    def encoded_from(self, columns: Sequence[int]) -> np.ndarray:
        """A mask of the encoded columns that need any of these input columns."""
        mask, pairs = np.isin(self.inputs, columns), self.date_pairs
        last = self.n_encoded - self.n_indicators
        mask[last - len(pairs) : last] = [a in columns or b in columns for a, b in pairs]
        return mask

    @cached_property
    def n_indicators(self) -> int:
        n_weekdays = len(WEEKDAYS) * sum(own.weekly for own in self.dates.values())
        return sum(len(self.indicated(c)) for c in self.categories) + n_weekdays + len(self.gaps)

    @property
    def n_encoded(self) -> int:
        return len(self.inputs)

    @property
    def encoded_offsets(self) -> np.ndarray:
        """What was subtracted from each encoded column."""
        own = np.zeros(0) if self.offsets is None else self.offsets[self.numeric]
        return np.pad(own, (0, self.n_encoded - len(own)))

    @cached_property
    def encoded_titles(self) -> Sequence[object]:
        """What a message about a gap calls the encoded columns."""
        return [self.titles[column] if column >= 0 else "axis" for column in self.inputs.tolist()]

    def encoded_names(self, given: Sequence[str] | None = None) -> list[str]:
        """From the names of the input's columns, as ``get_feature_names_out`` takes them."""
        names = self.names or [f"x{column}" for column in range(self.n_columns)]
        if given is not None:
            if self.names and list(given) != self.names:
                raise InputError("input_features is not equal to feature_names_in_.")
            if len(given) != self.n_columns:
                raise InputError(
                    "input_features should have length equal to number of features "
                    f"({self.n_columns}), got {len(given)}."
                )
            names = [str(name) for name in given]
        derived = (name for _, name in self._derived(names))
        axes = (f"axis{axis}" for axis in range(self.reduction.n_axes if self.reduction else 0))
        return [*(names[column] for column in self.numeric), *axes, *derived]

    def encode(self, x: Any, dtype: type, filled: Any = None) -> np.ndarray:
        """From (rows, columns): a category as its index in `categories`, and a date as seconds.

        ``filled`` is the same rows with their gaps filled. Without it a gap stays, and so does a
        number that is too large for ``dtype``, as infinity. Callers check for both. With a
        reduction, the rows may be a SciPy CSR array.
        """
        numbers = x if filled is None else filled
        if self.reduction:
            numbers = self.reduction(numbers)
        elif len(self.numeric) < self.n_columns:
            numbers = numbers[:, self.numeric]
        if self.offsets is not None:
            numbers = numbers - self.encoded_offsets[: self.n_measured]
        with np.errstate(over="ignore"):
            if self.n_encoded == self.n_measured:
                return numbers.astype(dtype, copy=False)
            out: np.ndarray = np.zeros((len(x), self.n_encoded), dtype=dtype)
            out[:, : self.n_measured] = numbers
        days = {c: np.where(np.isfinite(x[:, c]), x[:, c], np.nan) / DAY for c in self.dates}
        dense = [effects[x[:, c].astype(np.intp)] for c, effects in self.effects.items()]
        if dense := dense + self._date_values(days, fill=filled is not None):
            out[:, self.n_measured : self.n_encoded - self.n_indicators] = np.column_stack(dense)
        flags = [weekdays(days[c]) for c, own in self.dates.items() if own.weekly]
        last = np.hstack([*flags, ~np.isfinite(x[:, list(self.gaps)])])
        out[:, self.n_encoded - last.shape[1] :] = last
        self._set_indicators(x, out)
        return out

    def _derived(self, names: Sequence[object]) -> list[tuple[int, str]]:
        """The input column and the name of each encoded column after the measured ones."""
        on = [f", {name}" for name in self.effect_names] if len(self.effect_names) > 1 else [""]
        weekly = [column for column, own in self.dates.items() if own.weekly]
        return [
            *((c, f"effect({names[c]}{label})") for c in self.effects for label in on),
            *((c, name) for c, own in self.dates.items() for name in own.names(str(names[c]))),
            *((b, f"days({names[a]}, {names[b]})") for a, b in self.date_pairs),
            *((c, f"{names[c]}={value}") for c in self.categories for value in self.indicated(c)),
            *((c, f"{names[c]}={day}") for c in weekly for day in WEEKDAYS),
            *((c, f"missing({names[c]})") for c in self.gaps),
        ]

    def _date_values(self, days: dict[int, np.ndarray], *, fill: bool) -> list[np.ndarray]:
        found = [one for c, own in self.dates.items() for one in own.values(days[c], fill=fill)]
        for a, b in self.date_pairs:
            found.append(
                np.nan_to_num(days[b] - days[a], nan=self.dates[b].mean - self.dates[a].mean)
            )
        return found

    def _set_indicators(self, x: np.ndarray, out: np.ndarray) -> None:
        """One cell is written for each row and column, however many indicators that has."""
        cells, first = out.reshape(-1), self.n_encoded - self.n_indicators
        rows = first + self.n_encoded * np.arange(len(out))
        for column, values in self.categories.items():
            count, codes = self.indicators.get(column, len(values)), x[:, column].astype(np.intp)
            cells[(rows + codes)[codes < count]] = 1
            rows += count

    def state(self) -> dict[str, Any]:
        state = {name: getattr(self, name) for name in self.__dataclass_fields__}
        indicators, effects = state.pop("indicators"), state.pop("effects")
        del state["optional"], state["bridge"]
        return state | {
            "categories": [
                {
                    "column": c,
                    "values": v,
                    "indicators": indicators.get(c),
                    "effects": effects.get(c),
                }
                for c, v in self.categories.items()
            ],
            "dates": [{"column": column, **vars(own)} for column, own in self.dates.items()],
            "reduction": vars(self.reduction) if self.reduction else None,
        }

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Schema:
        def by_column(name: str) -> dict[int, Any]:
            entries = state["categories"]
            return {own["column"]: own[name] for own in entries if own.get(name) is not None}

        dates = [dict(entry) for entry in state.get("dates", [])]
        parts: dict[str, Any] = {
            "categories": by_column("values"),
            "indicators": by_column("indicators"),
            "effects": by_column("effects"),
            "dates": {column: DateColumn(**own) for own in dates for column in [own.pop("column")]},
            "reduction": state["reduction"] and Reduction(**state["reduction"]),
        }
        return cls(**state | parts)


@dataclass(frozen=True)
class Outputs:
    """What a model predicts: one of some classes, or some numbers.

    Attributes
    ----------
    count : of the classes, or of a regression's outputs
    classes : (count,) and sorted, or None for a regression
    new_classes : those of them that only a target's answers have, in the order that they came
    flat : whether a regression's predictions are (rows,), and not (rows, outputs)
    names : of a regression's outputs, if ``y`` had them
    """

    count: int
    classes: np.ndarray | None = None
    new_classes: Sequence[Any] = ()
    flat: bool = False
    names: Sequence[Any] = ()

    @property
    def source_classes(self) -> list[Any]:
        labels = [] if self.classes is None else self.classes.tolist()
        return [label for label in labels if label not in self.new_classes]

    @property
    def coded_classes(self) -> list[Any] | None:
        """In the order of their codes in a fit, and of the scores of a `Result`."""
        return None if self.classes is None else [*self.source_classes, *self.new_classes]

    def predictions(self, best: np.ndarray) -> np.ndarray:
        """From the results of `FittedModel.best`. A row that was left out has the class None."""
        if self.classes is None:
            return best
        absent = np.isnan(best)
        found = self.classes[np.where(absent, 0, best).astype(np.intp)]
        if absent.any():
            found = found.astype(object)
            found[absent] = None
        return found

    def best(self, values: np.ndarray) -> np.ndarray:
        """The outputs, or the code of each row's highest score as a float. NaN stays NaN."""
        if self.classes is None:
            return values[:, 0] if self.flat else values
        return np.where(np.isnan(values[:, 0]), np.nan, values.argmax(axis=1)).astype(np.float32)

    def choose(self, values: np.ndarray) -> np.ndarray:
        """The predictions, from (rows, classes) probabilities or (rows, outputs)."""
        return self.predictions(self.best(values))

    def state(self) -> dict[str, Any]:
        if self.classes is None:
            return vars(self)
        return vars(self) | {
            "classes": {"values": self.classes.tolist(), "dtype": self.classes.dtype.str}
        }

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Outputs:
        stored = state["classes"]
        return replace(cls(**state), classes=stored and np.array(stored["values"], stored["dtype"]))
