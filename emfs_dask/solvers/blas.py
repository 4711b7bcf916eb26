"""One BLAS thread for each Dask task, so that the two thread counts do not multiply."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_SMALL_MATRIX = 2048
_lock = threading.Lock()
_process_limit = ExitStack()
_n_tasks = 0
_controller = cache(ThreadpoolController)


@contextmanager
def single_blas_thread() -> Iterator[None]:
    """Limit BLAS while any task runs, and restore it after the last.

    Some libraries have a limit for each thread. Others have one for the process, which only the
    thread that set it may restore, so a thread of its own holds it while tasks come and go.
    """
    global _n_tasks
    with _lock:
        if _n_tasks == 0:
            keeper = _process_limit.enter_context(ThreadPoolExecutor(1))
            held = ExitStack()
            keeper.submit(lambda: held.enter_context(_limit())).result()
            _process_limit.callback(lambda: keeper.submit(held.close).result())
        _n_tasks += 1
    try:
        with _limit():
            yield
    finally:
        with _lock:
            _n_tasks -= 1
            if _n_tasks == 0:
                _process_limit.close()


def factorising(size: int) -> AbstractContextManager[None]:
    """One thread for SciPy's work on a small matrix, on the driver.

    NumPy and SciPy each bring a BLAS whose idle threads spin for a while, so short calls that
    alternate between the two are slower with threads than without.
    """
    return single_blas_thread() if size <= _SMALL_MATRIX else nullcontext()


def allowed_threads() -> int:
    """As many as BLAS has now, which follows the user's limits."""
    libraries = _controller().select(user_api="blas").info()
    return min((library["num_threads"] for library in libraries), default=1)


def side_by_side(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """The results for a few items. If BLAS has a thread for each and few more, they share those,
    since the work between products uses only one."""
    if not len(items) <= allowed_threads() <= 2 * len(items):
        return list(map(function, items))

    def alone(item: Any) -> Any:
        with single_blas_thread():
            return function(item)

    # This thread takes the first, since a new one cannot reuse the memory that this one has freed.
    with ThreadPoolExecutor(len(items)) as pool:
        others = pool.map(alone, items[1:])
        return [alone(items[0]), *others]


def _limit() -> Any:
    return _controller().limit(limits=1, user_api="blas")
