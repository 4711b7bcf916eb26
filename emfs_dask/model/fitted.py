"""A fitted model, whichever method made it and whichever door asks it for a prediction."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from emfs_dask.errors import AdaptationWarning, InputError
from emfs_dask.model.base import ROW_STEP, steps
from emfs_dask.model.categories import (
    category_text,
    distinct_cells,
    is_one_id,
    is_target_id,
    plain_id,
)
from emfs_dask.model.conformal import HOW_TO_CALIBRATE, bound, intervals_within, sets_within
from emfs_dask.model.correction import Correction
from emfs_dask.model.corrector import Corrector
from emfs_dask.model.linear import NEVER, Ensemble
from emfs_dask.model.reduction import MOST_PLAIN_COLUMNS
from emfs_dask.model.result import Result
from emfs_dask.model.rows import filled, finite_rows, read_rows, require_finite, require_same_order
from emfs_dask.model.schema import Outputs, Schema
from emfs_dask.model.smoothing import NO_RECORDING, Filter, Series, Smoothing
from emfs_dask.model.stream import Stream
from emfs_dask.model.windows.samples import features_of_samples, window_input

RowFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From encoded float64 rows and their routes, to one result a row."""

_CELLS = 2**22
_ROWS_AT_ONCE = 8192  # of an ensemble, which bounds its own scratch memory


@dataclass(frozen=True, eq=False, repr=False)
class FittedModel:
    """All that it takes to predict, with NumPy alone. `load_predictor` gives one.

    Each row takes a *route*, which is a number. The routes count the sources, then one for the
    rows of no known domain, and then the targets. All but the targets get the shared model.

    Attributes
    ----------
    schema : the input's columns, and what a gap in them does
    outputs : the classes, or a regression's numbers
    sources : the sources' ids
    shared : the model for the sources' rows, and for those of no known target
    targets : each target's own model, by its name
    default : the target of rows that come with no ``sample_domain``, or None
    adapts : False if the fit ignored targets, so that a row of any domain is taken
    input_recipe : how the commands read files and cut windows for it
    about : what the fit chose and found, such as its ``scale``
    sources_follow : whether the sources' rows get the default target's weights, as they do in
        some stored models
    smoothing : how `predict_sequence` decodes, or None if the fit had no recordings
    source_corrections : what `correct` does to each source's rows
    """

    schema: Schema
    outputs: Outputs
    sources: Sequence[Any]
    shared: Result
    targets: Mapping[Any, Result] = field(default_factory=dict)
    default: Any = None
    adapts: bool = True
    input_recipe: Mapping[str, Any] = field(default_factory=dict)
    about: Mapping[str, Any] = field(default_factory=dict)
    sources_follow: bool = False
    smoothing: Smoothing | None = None
    source_corrections: Sequence[Correction] = ()

    # What a server calls

    def predict(self, X: Any, sample_domain: Any = None) -> np.ndarray:
        """Each row's class or outputs. ``X`` is an array, a list of rows or a frame.

        Rows are taken as the default target's, unless ``sample_domain`` names their domain.
        """
        return self.outputs.predictions(self._on_rows(self.best, X, sample_domain))

    def predict_proba(self, X: Any, sample_domain: Any = None) -> np.ndarray:
        """(rows, classes) probabilities, in the order of ``classes_``."""
        if self.outputs.classes is None:
            raise InputError("A regression gives no probabilities.")
        return self._on_rows(self.probabilities, X, sample_domain)

    def predict_sequence(
        self, X: Any, recording: Any = None, sample_domain: Any = None, *, causal: bool = False
    ) -> np.ndarray:
        """`predict`, smoothed over time. The rows of each ``recording`` and domain are in order."""
        require_same_order(X, recording=recording)
        smoother = self.smoother(causal=causal)
        values = self._on_rows(self.values, X, sample_domain)
        runs = np.zeros(len(values), dtype=np.int64)
        if recording is None and hasattr(X, "chunks"):  # the lazy rows of windows
            recording = getattr(X, "recording", None)
        for name, ids in {"recording": recording, "sample_domain": sample_domain}.items():
            if not (ids is None or is_one_id(ids)):
                codes, names = distinct_cells(_as_column(ids, name, len(values)))
                if name == "recording" and (codes < 0).any():
                    raise InputError(NO_RECORDING)
                runs = runs * (len(names) + 1) + codes + 1
        return self.outputs.choose(smoother.decode(Series(values, runs), causal=causal))

    def predict_set(
        self, X: Any, sample_domain: Any = None, *, coverage: float = 0.9
    ) -> np.ndarray:
        """(rows, classes) bool: sets that hold the true class of this share of the rows."""
        if self.outputs.classes is None:
            raise InputError("A regression has no sets of classes. Use predict_interval.")
        return self._on_rows(partial(self.covering, coverage), X, sample_domain)

    def predict_interval(
        self, X: Any, sample_domain: Any = None, *, coverage: float = 0.9
    ) -> np.ndarray:
        """(rows, 2), or (rows, outputs, 2): ends that hold this share of each output's values."""
        if self.outputs.classes is not None:
            raise InputError("A classifier has no intervals. Use predict_set.")
        return self._on_rows(partial(self.covering, coverage), X, sample_domain)

    def novelty(self, X: Any, sample_domain: Any = None) -> np.ndarray:
        """(rows,) from 0 to 1: how unlike all classes each row is. Over 0.95 is unknown."""
        return self._on_rows(self.novelties, X, sample_domain)

    def correct(self, X: Any, sample_domain: Any = None) -> Any:
        """The rows in the source's columns and units, in the container that they came in."""
        require_same_order(X, sample_domain=sample_domain)
        ids, names = _domains(sample_domain)
        if getattr(ids, "ndim", 0):
            _as_column(ids, "sample_domain", np.shape(X)[0])
        corrector = Corrector(self, names)
        corrector.warn_of_uncorrected()
        return corrector(X, ids)

    def window_features(
        self, samples: Any, *, time: Any = None, rate: float | None = None, like: Any = None
    ) -> np.ndarray:
        """The rows that `predict` takes, for each window of one recording. No file is written.

        Window i starts i steps after the first sample. Samples after the last whole window are
        not used. A model of trials takes one trial, and gives one row.

        Parameters
        ----------
        samples : (rows, channels) in the recipe's order, or a frame that names the channels. Or
            (windows, rows, channels), which are a recording each.
        time : (rows,) seconds or timestamps. By default a frame's time column, if it has one.
        rate : rows a second, if there is no time. By default the windows' rate.
        like : for a model that was fitted in Python, the ``recipe`` of its windows
        """
        windows = window_input(self.input_recipe, self.schema, like)
        return features_of_samples(samples, windows, time, rate)

    def predict_windows(self, samples: Any, sample_domain: Any = None, **timing: Any) -> np.ndarray:
        """`predict`, for each row of `window_features`, whose keyword arguments it takes."""
        return self.predict(self.window_features(samples, **timing), sample_domain)

    def stream(
        self, sample_domain: Any = None, *, rate: float | None = None, like: Any = None
    ) -> Stream:
        """A `Stream` that predicts one recording as it arrives. See `window_features`."""
        return Stream(self, window_input(self.input_recipe, self.schema, like), sample_domain, rate)

    @property
    def classes_(self) -> np.ndarray:
        if self.outputs.classes is None:
            raise AttributeError("A regression has no classes_.")
        return self.outputs.classes

    @property
    def targets_(self) -> list[Any]:
        return list(self.targets)

    @property
    def n_features_in_(self) -> int:
        return self.schema.n_columns

    @property
    def feature_names_in_(self) -> np.ndarray:
        if self.schema.names is None:
            raise AttributeError("The model's columns have no names.")
        return np.array(self.schema.names, dtype=object)

    @property
    def held_back(self) -> str | None:
        """Why the fit adapted less than it could or deserves doubt, or None."""
        notes = {
            n: " ".join(filter(None, [r.warning, r.held_back])) for n, r in self.targets.items()
        }
        return " ".join(self.titled(*note) for note in notes.items() if note[1]) or None

    def titled(self, name: Any, message: str) -> str:
        return f"Target {name!r}: {message}" if len(self.targets) > 1 else message

    def __repr__(self) -> str:
        return f"<FittedModel of {self.n_features_in_:,} columns, for the targets {self.targets_}>"

    # The router

    def known_route(self, name: Any) -> int | None:
        """The route of a domain that the model knows. Names match as categories do.

        None stands for the default target, and so does a negative id if there is only one target.
        A name that a source and a target both have means the target.
        """
        if name is None or (len(self.targets) == 1 and is_target_id(name)):
            name = self.default
        if name is None:
            return None
        name, (exact, by_text) = plain_id(name), self._routes
        return exact.get(name, by_text.get(category_text(name)))

    def route(self, name: Any = None) -> int:
        """Of any domain. Without named targets, an unknown one is more likely a slip than new."""
        if (known := self.known_route(name)) is not None:
            return known
        if self.adapts and not (name is None or is_target_id(name) or self.names_targets):
            raise InputError(
                f"sample_domain holds the source {plain_id(name)!r}, but the fit saw only "
                f"{list(self.sources)}. A negative id means the target. A new domain needs a "
                "new fit, or adapt_to."
            )
        return len(self.sources)

    def routes(self, ids: Any, n_rows: int) -> np.ndarray:
        """``ids`` is a column in memory, one id for all rows, or None."""
        if ids is None or is_one_id(ids):
            return np.full(n_rows, self.route(ids))
        of_row, names = distinct_cells(ids)
        if (of_row < 0).any():
            raise InputError("sample_domain lacks the domain of some rows.")
        return np.array([*map(self.route, names)], dtype=np.intp)[of_row]

    def target_named(self, name: Any = None) -> Any:
        """The target that ``name`` means, as `targets` has it. None if it means none."""
        place = (self.known_route(name) or 0) - len(self.sources) - 1
        return self.targets_[place] if place >= 0 else None

    def spelling(self, name: Any) -> Any:
        """A target's name as the model has it, if it has one with the same text."""
        same = (own for own in self.targets if category_text(own) == category_text(name))
        return name if name in self.targets else next(same, name)

    def result(self, route: int | None = None) -> Result:
        """That which a route leads to; by default, that of the rows that come with no domain."""
        return self._results[self._place(self.route() if route is None else route)]

    def for_target(self, name: Any = None) -> FittedModel:
        """The model that knows only this target, or with no name the default one."""
        target = self.target_named(name)
        is_taken = name is None or not self.adapts or (is_target_id(name) and not self.targets)
        if target is None and not is_taken:
            raise InputError(
                f"{name!r} is none of the targets, {self.targets_}. Add it with adapt_to."
            )
        return self.only(target)

    def only(self, target: Any) -> FittedModel:
        """With just this one of the targets. Without any if ``target`` is none of them."""
        if target not in self.targets:
            return replace(self, targets={}, default=None)
        return replace(self, targets={target: self.targets[target]}, default=target)

    def with_targets(self, added: Mapping[Any, Result]) -> FittedModel:
        """With these too, in place of any that have their names. A single one is the default."""
        default = next(iter(added)) if len(added) == 1 else None
        # A small target borrows the shared model, whose calibration is of other rows.
        added = {name: replace(result, nonconformity=None) for name, result in added.items()}
        return replace(
            self, targets={**self.targets, **added}, default=default, sources_follow=False
        )

    def calibrated(self, name: Any, nonconformity: np.ndarray) -> FittedModel:
        """With this calibration for a target. A model without targets has one for all rows."""
        if not self.targets:
            return replace(self, shared=replace(self.shared, nonconformity=nonconformity))
        if (target := self.target_named(name)) is None:
            raise InputError(
                "A calibration is for one target. Name one of "
                f"{_listed(self.targets_)} with sample_domain, or add theirs with adapt_to."
            )
        own = replace(self.targets[target], nonconformity=nonconformity)
        return replace(self, targets={**self.targets, target: own})

    @property
    def names_targets(self) -> bool:
        return len(self.targets) > 1 or not all(map(is_target_id, self.targets))

    def warn_of_unknown(self, names: Iterable[Any]) -> None:
        """Of the domains of some rows, where None stands for rows that came with none."""
        if not self.names_targets:
            return
        unknown = [name for name in names if self.known_route(name) is None]
        targets = _listed(self.targets_)
        if unknown:
            warnings.warn(
                (
                    f"No sample_domain says which of the targets, {targets}, these rows are of."
                    if unknown == [None]
                    else f"The rows of {_listed(unknown)} are of none of the targets, {targets}."
                )
                + " They get the model that all targets share, which may be far worse than one of "
                "their own. Add their target with adapt_to (emfs adapt on the command line).",
                AdaptationWarning,
                stacklevel=5,
            )

    @cached_property
    def _routes(self) -> tuple[dict[Any, int], dict[str, int]]:
        """By a domain's exact name, and by its text. The commands may pool domains as a target."""
        targets = {name: route for route, name in enumerate(self.targets, len(self.sources) + 1)}
        pooled = {g: targets[t] for g, t in self.input_recipe.get("pooled") or [] if t in targets}
        by_text = {category_text(name): route for name, route in (targets | pooled).items()}
        sources = {
            name: route
            for route, name in enumerate(self.sources)
            if category_text(name) not in by_text
        }
        by_text |= {category_text(name): route for name, route in sources.items()}
        return sources | pooled | targets, by_text

    @cached_property
    def _results(self) -> list[Result]:
        return [self.shared, *self.targets.values()]

    def _place(self, route: int) -> int:
        """Among `_results`."""
        if route < len(self.sources) and self.sources_follow:
            route = self.route()
        return max(route - len(self.sources), 0)

    def by_route(self, routes: np.ndarray) -> Iterator[tuple[int, Any, np.ndarray]]:
        """For each model that is needed: its place, its rows, and their domains within it."""
        domains = np.minimum(routes, len(self.sources))
        if (routes == routes[0]).all():
            yield self._place(int(routes[0])), slice(None), domains
            return
        places = np.array([*map(self._place, range(routes.max() + 1))])[routes]
        for place in np.unique(places).tolist():
            yield place, places == place, domains[places == place]

    def schema_for(self, names: Iterable[Any] = (None,)) -> Schema:
        """With what the rows of these domains may lack, and the bridge from their own columns."""
        if not self.has_other_columns:
            return self.schema
        results = [self.result(self.route(name)) for name in names] or [self.result()]
        bridge = results[0].bridge
        if any(own.bridge and not own.bridge.is_like(bridge) for own in results):
            raise InputError("These targets have other standards. Give each one's rows apart.")
        optional = sorted(set.intersection(*(set(own.absent) for own in results)))
        is_bridged = all(own.bridge for own in results)
        return replace(self.schema, optional=optional, bridge=bridge if is_bridged else None)

    @cached_property
    def has_other_columns(self) -> bool:
        """Whether any target lacks columns, or has standards."""
        return any(own.absent or own.transfer for own in self.targets.values())

    # Corrected rows

    def correction(self, route: int) -> Correction:
        if route < len(self.sources):
            found = self.source_corrections[route] if self.source_corrections else None
            found = Correction() if len(self.sources) == 1 else found
        elif route > len(self.sources):
            found = self.result(route).correction
        else:
            named = "Name theirs with sample_domain (--domain or --target-name), or add"
            raise InputError(
                "Only the rows of a known domain can be corrected. The model knows "
                f"{_listed([*self.targets, *self.sources]) if self.targets else 'no target'}. "
                f"{named if self.targets or len(self.sources) > 1 else 'Add'} them with adapt_to "
                "(emfs adapt on the command line)."
            )
        if self.schema.reduction:
            raise InputError(
                "Correcting a wide, sparse table would fill in its zeros. Choose at most "
                f"{MOST_PLAIN_COLUMNS:,} of its columns, such as the most variable, and fit those."
            )
        if found is None:
            raise InputError(
                "This model cannot correct rows: it is one of landmarks or of the published "
                "algorithm, or was stored in format 1 or 2. Fit EMFS on them."
            )
        return found

    def changed_by(self, route: int) -> list[int]:
        """The positions of the source's columns that `correct` changes on a route."""
        transfer, moved = self.result(route).transfer, list(self.correction(route).columns)
        return sorted(
            {*self.schema.numeric[moved].tolist(), *(transfer.changed if transfer else ())}
        )

    def as_measured(self, name: Any = None) -> FittedModel:
        """With only this target, whose rows no longer go through the transfer of its standards."""
        own = self.only(target := self.target_named(name))
        return replace(own, targets={target: replace(own.result(), transfer=None)})

    # From rows to results

    def apply(self, function: RowFunction, x: Any, ids: Any, first_row: int | None = 0) -> Any:
        """Fill, check and encode the rows, a bounded piece at a time, and give them to a function.

        ``x`` slices into dense or sparse rows of the schema's columns, with categories as codes.
        The arithmetic is float64, so that a result does not depend on the rows sent with it. With
        ``missing="drop"``, a row that lacks a value gets NaN, or as a set all classes.
        ``first_row`` is for errors.
        """
        schema, out = self.schema, None
        if x.shape[0] == 0:
            routes = self.routes(None if getattr(ids, "ndim", 0) else ids, 1)
            return function(np.zeros((1, schema.n_encoded)), routes)[:0]
        where = "a chunk of X" if first_row is None else "X"
        width = max(schema.n_encoded, x.shape[1] if isinstance(x, np.ndarray) else 0)
        for piece in steps(0, x.shape[0], max(1, _CELLS // width)):
            raw, first = self._as_float(x[piece]), (first_row or 0) + piece.start
            routes = self.routes(ids[piece] if getattr(ids, "ndim", 0) else ids, raw.shape[0])
            special = self._with_other_columns(routes)
            raw = raw.copy() if special else raw
            for result, own in special:
                raw[own] = result.as_source(raw[own])
            whole = None if schema.missing == "error" else filled(raw, *self._fills(routes))
            if schema.reduction:
                require_finite(raw if whole is None else whole, where, first, schema.titles)
            block = np.ascontiguousarray(schema.encode(raw, np.float64, whole))
            for result, own in special:
                block[np.ix_(own, schema.encoded_from(result.absent))] = 0
            checked = block[:, : schema.n_encoded - schema.n_indicators]
            require_finite(checked, where, first, schema.encoded_titles)
            for rows in steps(0, len(block), _ROWS_AT_ONCE if self.takes_domains else ROW_STEP):
                found = function(block[rows], routes[rows])
                if out is None:
                    out = np.empty((x.shape[0], *found.shape[1:]), dtype=found.dtype)
                out[piece][rows] = found
            if schema.missing == "drop" and out is not None:
                out[piece][~finite_rows(raw)] = np.nan
        return out

    def scores(self, x: np.ndarray, routes: np.ndarray) -> np.ndarray:
        """A `RowFunction`: (rows, classes) scores, or (rows, outputs) predictions."""
        out = np.empty((len(x), self.outputs.count))
        for place, rows, domains in self.by_route(routes):
            found, floor = self.models[place].scores(x[rows], domains), self._results[place].floor
            out[rows] = found if floor is None else np.maximum(found, floor)
        return out

    def probabilities(self, x: np.ndarray, routes: np.ndarray) -> np.ndarray:
        """A `RowFunction`."""
        logits = self.scores(x, routes)
        for place, rows, _ in self.by_route(routes):
            logits[rows] /= self._results[place].temperature
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def best(self, x: np.ndarray, routes: np.ndarray) -> np.ndarray:
        """A `RowFunction`: the outputs, or the class's code as a float, which can become NaN."""
        return self.outputs.best(self.scores(x, routes))

    def values(self, x: np.ndarray, routes: np.ndarray) -> np.ndarray:
        """A `RowFunction`: what is smoothed. That is the probabilities, or the outputs."""
        return (self.scores if self.outputs.classes is None else self.probabilities)(x, routes)

    def smoother(self, *, causal: bool) -> Filter:
        if self.smoothing is None:
            raise InputError(
                "This model has learnt nothing about time. Fit it again with recording=, or with a "
                "command on recordings that are cut by --length."
            )
        return self.smoothing.filter(self.outputs, causal=causal)

    def covering(self, coverage: float, x: np.ndarray, routes: np.ndarray) -> np.ndarray:
        """With its ``coverage``, a `RowFunction`: the sets of classes, or the intervals."""
        taken, of_row = np.unique(routes, return_inverse=True)
        bounds = np.array([self.bounds(coverage, route) for route in taken.tolist()])[of_row]
        if self.outputs.classes is not None:
            return sets_within(self.probabilities(x, routes), bounds)
        intervals = intervals_within(self.scores(x, routes), bounds)
        return intervals[:, 0] if self.outputs.flat else intervals

    def bounds(self, coverage: float, route: int | None = None) -> np.ndarray:
        """The most nonconformity that a route's sets or intervals allow, for each output."""
        place = self._place(self.route() if route is None else route)
        if (nonconformity := self._results[place].nonconformity) is not None:
            return bound(nonconformity, coverage)
        whose = "This model is"
        if self.targets and not place:
            whose = f"Rows of none of the targets, {_listed(self.targets_)}, are"
        elif self.names_targets:
            whose = f"The target {self.targets_[place - 1]!r} is"
        raise InputError(f"{whose} not calibrated for sets or intervals. {HOW_TO_CALIBRATE}")

    def novelties(self, x: np.ndarray, routes: np.ndarray) -> np.ndarray:
        """A `RowFunction`."""
        out = np.empty(len(x))
        for place, rows, domains in self.by_route(routes):
            result, logits = self._results[place], None
            if result.profile is None or result.profile.novelty is None:
                raise InputError(
                    "This model cannot tell unknown rows: it was stored in format 1 or 2, or "
                    "fitted on too few rows to leave any out. Fit it again."
                )
            if self.outputs.classes is not None:
                logits = result.model.scores(x[rows], domains) / result.temperature
            scaled = result.profile.embedding.scale(x[rows], domains)
            out[rows] = result.profile.novelty(scaled, logits)
        return out

    def means(self, route: int | None = None) -> np.ndarray:
        """What ``missing="mean"`` fills in: the target's own column means, or the sources'.

        A fit with another setting took no pass for them, and has those of its sample.
        """
        result, schema = self.result(route), self.schema
        if (means := schema.means if result.means is None else result.means) is not None:
            return means
        if result.profile is None:
            raise InputError('This model has no means to fill with. Fit it with missing="mean".')
        means, numeric = np.zeros(schema.n_columns), schema.numeric
        means[numeric] = (result.profile.means + schema.encoded_offsets)[: len(numeric)]
        return means

    @cached_property
    def models(self) -> list[Any]:
        """The shared model and then the targets', with their outputs in the order of `classes`."""
        if not self.outputs.new_classes:
            return [result.model for result in self._results]
        labels = self.classes_.tolist()
        places = np.array([labels.index(label) for label in self.outputs.coded_classes or []])
        return [
            model.with_outputs(places[: len(model.intercept)], len(labels), NEVER)
            for model in (result.ensemble for result in self._results)
        ]

    @property
    def answered(self) -> np.ndarray:
        """The keys of the rows whose labels a fit used. They count in no score."""
        return np.concatenate([result.answered for result in self._results])

    def _on_rows(self, function: RowFunction, X: Any, sample_domain: Any) -> np.ndarray:
        require_same_order(X, sample_domain=sample_domain)
        ids, names = _domains(sample_domain if self.takes_domains else None)
        x = read_rows(X, self.schema_for(names))
        self.warn_of_unknown(names)
        is_column = getattr(ids, "ndim", 0)
        return self.apply(
            function, x, _as_column(ids, "sample_domain", x.shape[0]) if is_column else ids
        )

    def _with_other_columns(self, routes: np.ndarray) -> list[tuple[Result, np.ndarray]]:
        """The targets among these routes that lack columns or have standards, and their rows."""
        taken = np.unique(routes).tolist() if self.has_other_columns else []
        found = ((self.result(route), routes == route) for route in taken)
        return [(result, rows) for result, rows in found if result.absent or result.transfer]

    @property
    def takes_domains(self) -> bool:
        """A landmark model treats the rows of every domain alike."""
        return isinstance(self.shared.model, Ensemble)

    def _as_float(self, rows: Any) -> Any:
        if not hasattr(rows, "tocsr"):
            return np.asarray(rows, dtype=np.float64)
        rows = rows.tocsr().astype(np.float64)
        return rows if self.schema.reduction else rows.toarray()

    def _fills(self, routes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows of values for the gaps, and which of them each row takes."""
        if self.schema.missing != "mean":
            return np.zeros((1, self.schema.n_columns)), np.zeros_like(routes)
        taken, of_row = np.unique(routes, return_inverse=True)
        return np.array([*map(self.means, taken.tolist())]), of_row

    # Storing

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__} | {
            "schema": self.schema.state(),
            "outputs": self.outputs.state(),
            "shared": self.shared.state(),
            "smoothing": self.smoothing and vars(self.smoothing),
            "source_corrections": [own.state() for own in self.source_corrections],
            "targets": [{"name": name, "result": r.state()} for name, r in self.targets.items()],
        }

    @classmethod
    def restore(cls, state: dict[str, Any]) -> FittedModel:
        return replace(
            cls(**{name: state[name] for name in cls.__dataclass_fields__.keys() & state.keys()}),
            source_corrections=[Correction(**own) for own in state.get("source_corrections", ())],
            smoothing=Smoothing(**own) if (own := state.get("smoothing")) else None,
            schema=Schema.restore(state["schema"]),
            shared=Result.restore(state["shared"]),
            targets={own["name"]: Result.restore(own["result"]) for own in state["targets"]},
            outputs=Outputs.restore(state["outputs"]),
        )


def _domains(ids: Any) -> tuple[Any, list[Any]]:
    """One id or None, or else a column of them as an array; and the distinct ones."""
    if ids is None or is_one_id(ids):
        return ids, [ids]
    ids = np.asarray(ids, dtype=None if hasattr(ids, "dtype") else object)
    return ids, distinct_cells(ids.ravel())[1]


def _as_column(ids: Any, name: str, n_rows: int) -> np.ndarray:
    ids = np.asarray(ids, dtype=None if hasattr(ids, "dtype") else object)
    if ids.shape != (n_rows,):
        raise InputError(f"{name} needs one id, or one for each of {n_rows} rows.")
    return ids


def _listed(names: Sequence[Any]) -> str:
    more = f" and {len(names) - 8:,} more" if len(names) > 8 else ""
    return ", ".join(repr(plain_id(name)) for name in names[:8]) + more
