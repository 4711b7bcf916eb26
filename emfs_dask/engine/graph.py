"""Building the task graph of one pass over the rows."""

from __future__ import annotations

import pickle
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from emfs_dask.deferred import dask
from emfs_dask.engine.plan import FAN_IN
from emfs_dask.solvers.blas import single_blas_thread
from emfs_dask.table.table import BlockLoader, Reference, Table

if TYPE_CHECKING:
    from dask.delayed import Delayed

_MOST_GRAPH_BYTES = 2 * 2**20


class Graph:
    """Makes tasks that run with one BLAS thread and report when they finish.

    Parameters
    ----------
    send : places arrays on the workers and returns their handles; None when tasks run on threads
    tick : called in each task as it ends
    """

    def __init__(
        self, send: Callable[[list[Any]], list[Any]] | None, tick: Callable[[], None] | None
    ) -> None:
        self._send = send
        self._tick = tick
        self.n_tasks = 0

    def share(self, value: Any) -> Any:
        """A task argument for a value that many tasks need. It travels once."""
        if self._send and len(pickle.dumps(value, protocol=5)) > _MOST_GRAPH_BYTES:
            return self._send([value])[0]
        return dask.delayed(_Sealed(value), name=f"shared-{uuid.uuid4().hex}", traverse=False)

    def tasks(self, name: str, function: Callable[..., Any]) -> Callable[..., Delayed]:
        """Like ``dask.delayed(function)``. Whatever is bound into ``function`` travels once."""
        shared = self.share(function)
        token = uuid.uuid4().hex
        call = dask.delayed(_call, pure=False)

        def task(*arguments: Any) -> Delayed:
            self.n_tasks += 1
            key = (f"{name}-{token}", self.n_tasks)
            return call(self._tick, shared, *arguments, dask_key_name=key)

        return task

    def block_tasks(
        self, name: str, table: Table, function: Callable[..., Any]
    ) -> Callable[..., Delayed]:
        """``task(number, *rest)`` loads that block and calls ``function(block, *rest)``."""
        references = table.references(self._send or list)
        task = self.tasks(name, partial(_on_block, function, table.loader()))
        return lambda number, *rest: task(references[number], *rest)


def tree(combine: Callable[..., Delayed], items: Sequence[Delayed]) -> Delayed:
    """Reduce in a fixed order, so that a rerun gives the same bits."""
    while len(items) > 1:
        batches = [list(items[i : i + FAN_IN]) for i in range(0, len(items), FAN_IN)]
        items = [combine(batch) if len(batch) > 1 else batch[0] for batch in batches]
    return items[0]


class _Sealed:
    """Keeps Dask from searching a shared value for tasks, and from printing it in a log."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _call(tick: Callable[[], None] | None, *arguments: Any) -> Any:
    function, *rest = (item.value if isinstance(item, _Sealed) else item for item in arguments)
    with single_blas_thread():
        result = function(*rest)
    if tick:
        tick()
    return result


def _on_block(
    function: Callable[..., Any], load: BlockLoader, reference: Reference, *rest: Any
) -> Any:
    return function(load(reference), *rest)


def add_up(partials: Sequence[Any]) -> Any:
    """The sum of arrays or numbers, or of tuples of them."""
    first = partials[0]
    if isinstance(first, tuple):
        return tuple(add_up(column) for column in zip(*partials, strict=True))
    total = first + partials[1]
    for other in partials[2:]:
        total += other
    return total
