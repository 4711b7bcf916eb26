"""Leaving each domain out in turn, for a model and its plain baseline."""

from __future__ import annotations

import tempfile
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from distributed import Client
from scipy.stats import wilcoxon
from sklearn.base import clone

from emfs_dask.cluster.checks import check_workers
from emfs_dask.cluster.connect import connect
from emfs_dask.cluster.options import ClusterOptions
from emfs_dask.cluster.resources import Resources
from emfs_dask.data.ingest import ingest
from emfs_dask.data.readers import ReadOptions
from emfs_dask.data.windows import WindowSettings, read_windows
from emfs_dask.engine.columns import take_rows
from emfs_dask.engine.graph import add_up, tree
from emfs_dask.engine.plan import DataShape
from emfs_dask.engine.progress import Progress, current_progress, reporting_to
from emfs_dask.engine.runner import compute
from emfs_dask.errors import AdaptationWarning, InputError, StoreError
from emfs_dask.estimators.landmark_classifier import LandmarkClassifier
from emfs_dask.storage.location import Location
from emfs_dask.storage.rows import RowStore
from emfs_dask.table.arrays import as_dask
from emfs_dask.table.table import Part
from emfs_dask.workflows.display import Display
from emfs_dask.workflows.metrics import METRICS, count_outcomes, measure
from emfs_dask.workflows.planning import peek_shape, require_feasible
from emfs_dask.workflows.runs import source_names

MOST_DOMAINS = 200


def evaluate_files(
    model: Any,
    path: str,
    options: ReadOptions,
    *,
    windows: WindowSettings,
    scratch: str | None,
    cluster: ClusterOptions,
    display: Display,
) -> dict[str, Any]:
    """`leave_one_domain_out` on a table, or on raw recordings if ``windows`` has any setting."""
    shape = peek_shape(path, options) if windows == WindowSettings() else DataShape(1, 1)
    with _scratch_folder(scratch, options) as folder, connect(cluster) as client:
        require_feasible(model, shape, Resources.of(client))
        train, test = _read(path, options, windows, folder, client, display)
        with display.stages():
            return leave_one_domain_out(model, train, test)


@contextmanager
def _scratch_folder(parent: str | None, options: ReadOptions) -> Iterator[Location]:
    """A new folder, in ``parent`` or among the temporary files, that is deleted afterwards."""
    if parent is None:
        with tempfile.TemporaryDirectory(prefix="emfs-") as private:
            yield Location.parse(private)
        return
    folder = Location.parse(parent, options.storage_options) / f"emfs-{uuid.uuid4().hex}"
    try:
        yield folder
    finally:
        with suppress(StoreError):
            folder.remove()


def _read(
    path: str,
    options: ReadOptions,
    windows: WindowSettings,
    folder: Location,
    client: Client | None,
    display: Display,
) -> tuple[RowStore, RowStore]:
    """The rows to train on, and the rows to test on. They differ only for raw recordings."""
    if windows == WindowSettings():
        with display.reading("Reading") as report:
            store = ingest(path, folder / "rows.zarr", options, progress=report)
        if store.info.get("cut_by") == "label":
            warnings.warn(
                "These windows were cut where the labels change, which flatters the test. Give "
                "the raw recordings and --length instead.",
                AdaptationWarning,
                stacklevel=2,
            )
        _require_usable(store, client)
        return store, store
    with display.reading("Reading") as report:
        raw = folder / "raw.zarr"
        cut = read_windows(path, windows, options, by_label=True, store=raw, progress=report)
    _require_usable(RowStore.open(cut.source), client)
    with display.reading("Cutting training windows") as report:
        train = cut.write(folder / "train.zarr", report)
    with display.reading("Cutting test windows") as report:
        test = cut.recut(by_label=False).write(folder / "test.zarr", report)
    _require_usable(train, client)
    return train, test


def leave_one_domain_out(model: Any, train: RowStore, test: RowStore) -> dict[str, Any]:
    """Fit without each domain's labels, and score on them. The result is JSON values.

    A `LandmarkClassifier` sees nothing of the domain. EMFS sees its rows, as the target.
    """
    domains = test.categories["domain"].values
    progress, scored = current_progress(), []
    for number, domain in enumerate(sorted(domains, key=lambda d: (isinstance(d, str), d)), 1):
        held_out = _rows_of(test, domain, inside=True)
        classes = test.categories["label"].values
        if not (held_out.y >= 0).any():
            progress.note(f"Domain {domain!r} has no labelled row, so it is not scored.")
            continue
        progress.start(f"Leaving out {domain!r}, {number} of {len(domains)}")
        with reporting_to(Progress()):
            fits = _fit_both(model, _sources_without(train, domain), held_out.x)
        counts = [_count(fit, held_out, classes) for fit in fits]
        own, baseline = (measure(*count) for count in counts)
        n_rows = int(counts[0][0][0].sum())
        scored.append({"domain": domain, "rows": n_rows, "model": own, "baseline": baseline})
        progress.note(f"Domain {domain!r}: {own['accuracy']:.1%} accuracy")
    if not scored:
        raise InputError("No domain has a labelled row to score.")
    means = {side: {m: _mean(scored, side, m) for m in METRICS} for side in ("model", "baseline")}
    p_values = {metric: _wilcoxon(scored, metric) for metric in METRICS}
    return {"domains": scored, "mean": means, "wilcoxon_p": p_values}


def _require_usable(store: RowStore, client: Client | None) -> None:
    for role in ("label", "domain"):
        if role not in store.categories or not store.categories[role].values:
            raise InputError(f"Say which column holds each row's {role}, with --{role} COLUMN.")
    domains = store.categories["domain"].values
    if len(domains) < 2:
        raise InputError(f"Leaving one domain out takes two or more, but all are {domains[0]!r}.")
    if len(domains) > MOST_DOMAINS:
        raise InputError(
            f"There are {len(domains):,} domains, and each takes two fits: the limit is "
            f"{MOST_DOMAINS}. Give --domain a column that groups them."
        )
    if client:
        check_workers(client, [store.location])


def _rows_of(store: RowStore, domain: Any, *, inside: bool) -> Part:
    """One domain's rows, or all others', lazily. Labels and domains are the store's codes."""
    column = store.categories["domain"]
    codes = as_dask(column.codes)
    own = codes == (column.values.index(domain) if domain in column.values else -1)
    whole = Part("X", store.x, store.categories["label"].codes, column.codes)
    return take_rows(whole, own if inside else ~own & (codes >= 0))


def _sources_without(store: RowStore, domain: Any) -> Part:
    """The labelled rows of the other domains, with their own names."""
    rows = _rows_of(store, domain, inside=False)
    if not (rows.y >= 0).all():
        rows = take_rows(rows, rows.y >= 0)
    names = source_names(store.categories["domain"].values)
    labels = store.categories["label"].values
    return replace(rows, y=_decoded(rows.y, labels), domain=_decoded(rows.domain, names))


def _decoded(codes: da.Array, values: list[Any]) -> da.Array:
    lookup = np.array(values, dtype=object)
    return codes.map_blocks(lookup.take, meta=lookup[:0])


def _fit_both(model: Any, sources: Part, unlabelled: da.Array) -> tuple[Any, Any]:
    fitted, baseline = clone(model), clone(model)
    if isinstance(model, LandmarkClassifier):
        fitted.fit(sources.x, sources.y, sample_domain=sources.domain)
        baseline.set_params(
            consensus=False, keep=1, head="ridge", scale=fitted.scale_, sigma=fitted.sigma_
        )
    else:
        fitted.fit(sources.x, sources.y, sample_domain=sources.domain, X_target=unlabelled)
        baseline.set_params(adapt=False)
    return fitted, baseline.fit(sources.x, sources.y, sample_domain=sources.domain)


def _count(model: Any, rows: Part, labels: list[Any]) -> tuple[np.ndarray, ...]:
    """`count_outcomes` of all rows. Labels that the model never saw come after its classes."""
    known = pd.Index(model.classes_.tolist(), dtype=object)
    numbers = known.get_indexer(pd.Index(labels, dtype=object))
    unknown = numbers < 0
    numbers[unknown] = len(known) + np.arange(unknown.sum())
    shares = model.predict_proba(rows.x)
    classes = rows.y.rechunk((shares.chunks[0],)).map_blocks(np.append(numbers, -1).take, dtype=int)
    count = dask.delayed(count_outcomes)
    blocks = zip(shares.to_delayed().ravel(), classes.to_delayed(), shares.chunks[0], strict=True)
    counts = [count(p, y, len(known) + int(unknown.sum())) for p, y, size in blocks if size]
    return tuple(compute(tree(dask.delayed(add_up), counts))[0])


def _mean(scored: list[dict[str, Any]], side: str, metric: str) -> float | None:
    values = [entry[side][metric] for entry in scored if entry[side][metric] is not None]
    return float(np.mean(values)) if values else None


def _wilcoxon(scored: list[dict[str, Any]], metric: str) -> float | None:
    """Two-sided, on the domains' differences from the baseline."""
    pairs = [(entry["model"][metric], entry["baseline"][metric]) for entry in scored]
    differences = [round(own - other, 12) for own, other in pairs if own is not None]
    if len(differences) < 2:
        return None
    unequal = [difference for difference in differences if difference]
    return float(wilcoxon(unequal).pvalue) if len(unequal) > 1 else 1.0
