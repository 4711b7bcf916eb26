"""The rows of a fit, from any mix of inputs, cut into equal blocks that load inside tasks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from emfs_dask.deferred import is_dask_array
from emfs_dask.errors import InputError
from emfs_dask.model.base import steps
from emfs_dask.model.rows import filled, require_finite
from emfs_dask.model.schema import Schema
from emfs_dask.table.arrays import as_dense, in_memory, rechunked, sparse_rows
from emfs_dask.table.block import Block, blanked
from emfs_dask.table.crossfit import CrossFit

Reference = list[list[Any]]
"""A block as a task's argument: for each part in it, the first row's place and the five fields."""
RowMask = Callable[[Block], np.ndarray]

_UNENCODED_CELLS = 2**23


class Domain(NamedTuple):
    name: Any
    is_target: bool


@dataclass(frozen=True)
class Part:
    """One input. Each field is an array in memory, a Dask array, or anything that slices by rows.

    ``domain`` and ``weight`` may also be one value for all rows, and ``y`` may be None. In a
    `Table`, classes and domains are codes, where -1 is an empty cell.
    """

    name: str
    x: Any
    y: Any
    domain: Any
    weight: Any = 1.0
    has_targets: bool = True
    """False if every row is known to be a source's."""
    group: Any = None
    """The rows' `group_keys`, or None."""

    @property
    def chunk_rows(self) -> int:
        """The rows that are read together from a store, however few of them are wanted."""
        x = getattr(self.x, "stored", self.x)
        rows = (getattr(getattr(x, "array", x), "chunks", None) or [1])[0]
        return rows if isinstance(rows, int) else 1

    @property
    def held_bytes(self) -> int:
        """The size of the rows if they are in the driver's memory."""
        if not in_memory(self.x):
            return 0
        if isinstance(self.x, np.ndarray):
            return self.x.nbytes
        return 2 * (self.x.data.nbytes + self.x.indices.nbytes)  # a block of them is a copy


@dataclass(frozen=True)
class Table:
    """Lazy rows, with their classes and domains coded once.

    Attributes
    ----------
    classes : in the order of their codes; None for a regression
    domains : likewise. The sources come first, and one last domain stands for all targets.
    fills : (sources + targets, columns), which replace missing values; or None
    ignored : finds the rows of a block that load with the weight 0
    targets : their names. In the parts, their codes follow those of the sources.
    pools_targets : whether every target's rows load with the code of the last domain
    nonzeros_per_row : an estimate, if the schema has a reduction; or else 0
    class_weight : (classes,), which multiplies the labelled rows' weights; or None
    cross_fit : the effects that source rows load with, in place of the schema's; or None
    encoded_by : the schema that the parts' rows have already been through, or None
    blank : the encoded columns that load as 0
    """

    schema: Schema
    classes: list[Any] | None
    domains: list[Domain]
    parts: tuple[Part, ...]
    fills: np.ndarray | None = None
    block_rows: int = 16_000
    ignored: RowMask | None = None
    targets: list[Any] = field(default_factory=list)
    pools_targets: bool = True
    nonzeros_per_row: float = 0
    class_weight: np.ndarray | None = None
    cross_fit: CrossFit | None = None
    encoded_by: Schema | None = None
    blank: Sequence[int] = ()

    @property
    def n_rows(self) -> int:
        return sum(part.x.shape[0] for part in self.parts)

    @property
    def n_unlabelled_rows(self) -> int:
        """Of the parts that came with no ``y``. Other target rows only the census can count."""
        return sum(part.x.shape[0] for part in self.parts if part.y is None)

    @property
    def n_blocks(self) -> int:
        return len(vars(self).get("_references", [])) or -(-self.n_rows // self.block_rows)

    @property
    def n_outputs(self) -> int:
        """The number of classes, or of a regression's outputs."""
        if self.classes is not None:
            return len(self.classes)
        return int(np.prod(self.parts[0].y.shape[1:]))

    @property
    def sources(self) -> list[Any]:
        return [domain.name for domain in self.domains if not domain.is_target]

    @property
    def has_target(self) -> bool:
        return self.domains[-1].is_target

    def in_blocks_of(self, block_rows: int) -> Table:
        return replace(self, block_rows=block_rows)

    def unencoded(self) -> Table:
        """Rows load with their gaps and codes, less the offsets. A reduction still applies."""
        schema, fills = self.schema, None
        if schema.reduction:
            fills = np.full((len(self.sources) + len(self.targets), schema.n_columns), np.nan)
        else:
            schema = Schema(schema.n_columns, offsets=schema.offsets)
        block_rows = min(self.block_rows, max(1, _UNENCODED_CELLS // schema.n_encoded))
        return replace(self, schema=schema, fills=fills, block_rows=block_rows, cross_fit=None)

    def targets_apart(self) -> Table:
        """The inputs that hold targets, whose rows then load with their own target's code."""
        parts = tuple(part for part in self.parts if part.has_targets)
        return replace(self, parts=parts, ignored=None, pools_targets=False)

    def sources_alone(self) -> Table:
        """Without the last blocks, if those hold only rows that came with no ``y``."""
        n_blocks = -(-(self.n_rows - self.n_unlabelled_rows) // self.block_rows)
        table = replace(self)
        vars(table)["_references"] = self._references[:n_blocks]
        return table

    def ignoring(self, rows: RowMask) -> Table:
        """These very blocks, so that what was sent to the workers is not sent again."""
        table = replace(self, ignored=rows)
        vars(table)["_references"] = self._references
        return table

    def loader(self) -> BlockLoader:
        """What a task needs besides its `Reference`. It holds no rows."""
        has_outputs = self.classes is None and self.parts[0].y is not None
        n_outputs = self.n_outputs if has_outputs else None
        sizes = [(part.name, part.x.shape[0]) for part in self.parts]
        n_sources = len(self.sources)
        return BlockLoader(
            self.schema,
            self.fills,
            n_sources,
            n_outputs,
            self.ignored,
            self.pools_targets,
            sizes,
            self.class_weight,
            self.cross_fit,
            self.blank,
        )

    def references(self, send: Callable[[list[Any]], list[Any]] = list) -> list[Reference]:
        """One for each block. Arrays in memory go through ``send``, all at once."""
        fields = (value for block in self._references for piece in block for value in piece)
        held = [value for value in fields if in_memory(value)]
        sent = dict(zip(map(id, held), send(held), strict=True))
        return [
            [[sent.get(id(value), value) for value in piece] for piece in block]
            for block in self._references
        ]

    @cached_property
    def _references(self) -> list[Reference]:
        blocks: list[Reference] = [[] for _ in range(self.n_blocks)]
        first = 0
        for part in self.parts:
            cuts = list(_cuts(first, part.x.shape[0], self.block_rows))
            x = sparse_rows(part.x) if self.schema.reduction else part.x
            group = 0.0 if part.group is None and self.parts[0].group is not None else part.group
            fields = [_split(own, cuts) for own in (x, part.y, part.domain, part.weight, group)]
            for rows, *pieces in zip(cuts, *fields, strict=True):
                place = first + rows.start
                blocks[place // self.block_rows].append([place, *pieces])
            first += part.x.shape[0]
        return blocks


@dataclass(frozen=True)
class BlockLoader:
    schema: Schema
    fills: np.ndarray | None
    n_sources: int
    n_outputs: int | None
    """None if ``y`` holds classes."""
    ignored: RowMask | None
    pools_targets: bool
    parts: list[tuple[str, int]]
    """Their names and numbers of rows."""
    class_weight: np.ndarray | None
    cross_fit: CrossFit | None
    blank: Sequence[int]

    def __call__(self, reference: Reference) -> Block:
        block = Block.join([self._load(place, *map(_read, fields)) for place, *fields in reference])
        if self.class_weight is not None:
            block.weight[block.labelled] *= self.class_weight[block.y[block.labelled]]
        if self.ignored is not None:
            block.weight[self.ignored(block)] = 0
        return block

    def _load(self, place: int, x: Any, y: Any, domain: Any, weight: Any, group: Any) -> Block:
        n_rows = x.shape[0]
        domain = np.broadcast_to(domain, n_rows).astype(np.intp)
        labelled = domain < self.n_sources
        if not self.schema.reduction:
            is_narrow = self.schema.offsets is None and not self.schema.dates
            x = as_dense(x, np.float32 if is_narrow else np.float64)
        whole = None if self.fills is None else filled(x, self.fills, domain)
        if (
            whole is None and self.schema.reduction
        ):  # the census sees only what the reduction leaves
            require_finite(x, *self._row_in_part(place), self.schema.titles)
        places, weight = place + np.arange(n_rows), np.where(labelled, weight, 1).astype(np.float32)
        block = Block(
            self.schema.encode(x, np.float32, whole),
            self._labels(y, labelled),
            weight,
            np.minimum(domain, self.n_sources) if self.pools_targets else domain,
            labelled,
            places,
            None if group is None else np.where(labelled, group, 0.0),
        )
        if self.cross_fit:
            self.cross_fit.overwrite(self.schema, x, block)
        return block._replace(x=blanked(block.x, self.blank))

    def _row_in_part(self, place: int) -> tuple[str, int]:
        starts = np.cumsum([0, *(n_rows for _, n_rows in self.parts)])
        number = int(np.searchsorted(starts, place, side="right")) - 1
        return self.parts[number][0], place - int(starts[number])

    def _labels(self, y: Any, labelled: np.ndarray) -> np.ndarray:
        """Whatever an unlabelled row holds goes no further than here."""
        if self.n_outputs is None:
            return np.where(labelled, 0 if y is None else y, 0).astype(np.intp, copy=False)
        outputs = np.zeros((len(labelled), self.n_outputs))
        if labelled.any():
            try:
                outputs[labelled] = np.asarray(y)[labelled].reshape(-1, self.n_outputs)
            except (TypeError, ValueError) as error:
                raise InputError(f"A regression needs numbers in y: {error}.") from None
        return outputs


class _Unread:
    """Rows of a store, to be read by the task that needs them."""

    def __init__(self, array: Any, rows: slice) -> None:
        self.array, self.rows = array, rows


def _cuts(first: int, n_rows: int, block_rows: int) -> Iterator[slice]:
    """The ranges of a part's rows that fall into each block, when ``first`` rows precede it."""
    head = min(n_rows, -first % block_rows)
    if head:
        yield slice(0, head)
    yield from steps(head, n_rows, block_rows)


def _split(field: Any, cuts: list[slice]) -> list[Any]:
    if not getattr(field, "shape", ()):
        return [field] * len(cuts)
    if is_dask_array(field):
        lengths = tuple(rows.stop - rows.start for rows in cuts)
        return list(rechunked(field, (lengths, *field.shape[1:])).to_delayed().ravel())
    return [field[rows] if in_memory(field) else _Unread(field, rows) for rows in cuts]


def _read(field: Any) -> Any:
    return field.array[field.rows] if isinstance(field, _Unread) else field
