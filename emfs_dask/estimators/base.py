"""What all estimators share: running a fit on the engine, and being a `FittedModel`'s door."""

from __future__ import annotations

import copy
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, is_classifier
from sklearn.utils.validation import check_is_fitted

from emfs_dask.checking.importance import column_importances
from emfs_dask.checking.verdict import Check
from emfs_dask.cluster.resources import Resources
from emfs_dask.cluster.waiting import check_workers
from emfs_dask.deferred import is_dask_array
from emfs_dask.engine.columns import select
from emfs_dask.engine.job import Job
from emfs_dask.engine.plan import DataShape, Plan
from emfs_dask.engine.runner import Runner, active_client
from emfs_dask.errors import AdaptationWarning, InputError
from emfs_dask.estimators import settings
from emfs_dask.estimators.checking import check_batch, nonconformity_of
from emfs_dask.estimators.columns import POLICIES, with_fills
from emfs_dask.estimators.effects import with_effects
from emfs_dask.estimators.inputs import Inputs, usable_rows
from emfs_dask.estimators.matrices import known_lengths, store_of
from emfs_dask.estimators.rowwise import map_rows, matrix_for
from emfs_dask.estimators.scores import accuracy
from emfs_dask.estimators.sequences import SourceSequences, as_recordings, decode_rows
from emfs_dask.estimators.tables import make_table
from emfs_dask.model.fitted import FittedModel, RowFunction
from emfs_dask.model.layout import MATCHINGS
from emfs_dask.model.reduction import N_AXES, N_KEPT, is_wide_and_sparse
from emfs_dask.model.rows import require_same_order
from emfs_dask.model.stream import Stream
from emfs_dask.storage.location import Location
from emfs_dask.storage.run import open_workspace
from emfs_dask.table.arrays import derive
from emfs_dask.table.columns import Coded, Matrix
from emfs_dask.table.table import Table

LEAST_ROWS_TO_JUDGE = 30
ROW_METADATA = {"sample_domain": True, "allow_source": True}
"""What skada routes to a fitted estimator. Source rows are always allowed, whatever it passes."""


class _HiddenOptions(dict[str, Any]):
    def __repr__(self) -> str:
        return "'***'"


class _HiddenURL(str):
    def __repr__(self) -> str:
        return repr(str(Location(self)))


def of_model(name: str) -> Any:
    """An estimator's attribute that is its fitted model's."""
    return property(lambda self: getattr(self.model_, name))


def found_by_fit(name: str) -> Any:
    return property(lambda self: self.model_.about[name])


class Estimator(BaseEstimator):
    """It holds the settings, and after a fit the `FittedModel` that answers for it."""

    _model: FittedModel
    _is_clone = False
    missing: str
    store: Any
    storage_options: Mapping[str, Any] | None
    max_store: int | str

    # skada drops the target's rows unless the estimator asks for their domain.
    __metadata_request__fit: ClassVar = {
        "sample_domain": True,
        "sample_weight": True,
        "groups": True,
        "recording": True,
    }
    __metadata_request__predict: ClassVar = ROW_METADATA
    __metadata_request__score: ClassVar = ROW_METADATA | {"sample_weight": True}

    @property
    def model_(self) -> FittedModel:
        """The fitted model, which needs NumPy alone.

        It follows a later change of ``missing`` or ``columns``.
        """
        check_is_fitted(self)
        model, own = self._model, self._reading()
        if all(getattr(model.schema, name) == value for name, value in own.items()):
            return model
        return replace(model, schema=replace(model.schema, **own))

    n_features_in_ = of_model("n_features_in_")
    feature_names_in_ = of_model("feature_names_in_")
    sources_ = of_model("sources")
    scale_ = found_by_fit("scale")

    @property
    def feature_importances_(self) -> np.ndarray:
        """(n_features_in_,) how much each input column moves the predictions. They sum to 1.

        They are the default target's, and are computed on each access.
        """
        if (profile := self.model_.result().profile) is None:
            raise AttributeError("feature_importances_ needs a new fit, on at least 10 rows.")
        return column_importances(self.model_, profile)

    @property
    def new_domain_(self) -> dict[str, Any] | None:
        """The accuracy or RMSE to expect on a new domain. None unless there are several sources.

        It has the ``mean``, ``low`` and ``high`` over left-out sources, and each ``by_source``.
        """
        profile = self.model_.result().profile
        if profile is None or profile.new_domain is None:
            return None
        by_source = {self.sources_[code]: figure for code, figure in profile.left_out}
        mean, low, high = profile.new_domain
        return {"mean": mean, "low": low, "high": high, "by_source": by_source}

    @property
    def input_recipe_(self) -> dict[str, Any]:
        """How the commands read files for this model."""
        return dict(self.model_.input_recipe)

    @input_recipe_.setter
    def input_recipe_(self, recipe: Mapping[str, Any]) -> None:
        self._model = replace(self._model, input_recipe=recipe)

    def predict(self, X: Any, sample_domain: Any = None, *, allow_source: bool = True) -> Any:
        """Each row's class or outputs. Dask input gives lazy results.

        Rows are taken as the default target's, unless ``sample_domain`` names their domain. With
        ``missing="drop"``, a row that lacks a value gets None or NaN.

        The default target is the only one, or the one that `adapt_to` added last. An unknown id is
        an error, unless the model has named targets: such rows then get the shared model, and an
        `AdaptationWarning`. A row's result never depends on the rows sent with it.
        """
        return self._predictions(self._map_rows(self.model_.best, X, sample_domain))

    def predict_sequence(
        self, X: Any, recording: Any = None, sample_domain: Any = None, *, causal: bool = False
    ) -> Any:
        """`predict`, smoothed over time as strongly as the fit found best, which may be not at all.

        It needs a fit with ``recording``. Dask input gives lazy results.

        Parameters
        ----------
        recording : an id for each row. The rows of one id and domain are in the order of time and
            have no gap, so give the rows after a gap another id. By default each domain is one
            recording, and the ``X`` of `cut_windows` brings its own. A dropped row is a gap.
        causal : True uses no later row, as a `stream` must

        Examples
        --------
        >>> import numpy as np
        >>> from emfs_dask import EMFSClassifier
        >>> y = np.arange(600) // 30 % 2
        >>> X, later = y[:, None] + np.random.default_rng(0).normal(size=(2, 600, 2))
        >>> model = EMFSClassifier().fit(X, y, recording=np.arange(600) // 150)
        >>> bool(np.mean(model.predict_sequence(later) == y) > 0.9 > model.score(later, y))
        True
        """
        model, smoother = self.model_, self.model_.smoother(causal=causal)
        require_same_order(X, recording=recording)
        values = known_lengths(self._map_rows(model.values, X, sample_domain))
        n_rows = values.shape[0]
        columns = as_recordings(X, recording, n_rows), as_recordings(None, sample_domain, n_rows)
        values = decode_rows(smoother, values, *columns, causal)
        if not is_dask_array(values):
            return model.outputs.choose(values)
        example = model.outputs.best(np.zeros((0, values.shape[1])))
        axes = range(example.ndim, 2)
        return self._predictions(
            values.map_blocks(model.outputs.best, drop_axis=axes, meta=example)
        )

    def _predictions(self, best: Any) -> Any:
        outputs = self.model_.outputs
        if outputs.classes is None or not is_dask_array(best):
            return outputs.predictions(best)
        if self.missing == "drop":
            outputs = replace(outputs, classes=outputs.classes.astype(object))
        return best.map_blocks(outputs.predictions, meta=outputs.predictions(np.zeros(0)))

    def check(self, X: Any, y: Any = None, sample_domain: Any = None) -> Check:
        """Whether the model can be trusted on these rows: a risk, a verdict, and reasons.

        Parameters
        ----------
        y : the labels of randomly drawn rows, in either form of ``y_target``. They give an accuracy
            or an error, and decide the verdict. Rows that a fit learnt from never count.
        sample_domain : the one domain that the rows are of, as in `predict`

        Returns
        -------
        risk : the chance that the accuracy is over 15 points below the source's, or hardly
            better than a guess. A regression without labels has none.
        verdict : "low risk" under 0.2, "medium risk", "high risk" from 0.5, or "unknown"
        reasons : a list of sentences
        n_rows, drifted : the batch's size, and whether it differs from the rows adapted to
        n_unknown : the rows whose `novelty` is over 0.95. Many of them rule out "low risk".
        source_accuracy : on held-out source rows
        new_domain_accuracy, new_domain_range : what to expect on a new domain: the mean and the
            range over left-out sources. A regression has ``new_domain_error``.
        n_labelled, accuracy, interval : the labelled rows that count, the accuracy on them, and its
            95% interval. Like any field that is not known, they may be None.
        unadapted_accuracy : of the source's own model on those rows. Landmarks and the published
            algorithm have none.
        source_error, error, unadapted_error : a regression's RMSEs, over all outputs
        metrics : a dict of ``accuracy``, ``balanced_accuracy``, ``macro_f1``, ``auc``,
            ``average_precision``, ``log_loss`` and ``by_class`` on the labelled rows; or of
            ``rmse``, ``mae``, ``r2`` and ``bias``

        Examples
        --------
        >>> from sklearn.datasets import load_wine
        >>> from emfs_dask import EMFSClassifier
        >>> X, y = load_wine(return_X_y=True)
        >>> model = EMFSClassifier().fit(X[::2], y[::2], X_target=X[1::2])
        >>> model.check(X[1::2]).verdict
        'low risk'
        >>> model.check(2 * X[1::2]).drifted
        True
        """
        return check_batch(self.model_, X, y, sample_domain)

    def calibrate(self, X: Any, y: Any, sample_domain: Any = None) -> Self:
        """A new estimator whose `predict_set` or `predict_interval` works for rows like these.

        It predicts what this one does. Each target has its own calibration, which lasts until it
        is calibrated or adapted to again. A model without targets has one for all rows.

        Parameters
        ----------
        y : the labels of randomly drawn rows, as for `check`. Rows whose labels a fit used never
            count. A coverage of 0.9 takes at least 9 labels, and 50 make it steady.
        sample_domain : the one target that the rows are of, as in `predict`

        Examples
        --------
        >>> from sklearn.datasets import load_wine
        >>> from emfs_dask import EMFSClassifier
        >>> X, y = load_wine(return_X_y=True)
        >>> model = EMFSClassifier().fit(X[::2], y[::2], X_target=X[1::2])
        >>> ready = model.calibrate(X[1::2], {row: y[1::2][row] for row in range(0, 89, 3)})
        >>> ready.predict_set(X[1:2], coverage=0.9).tolist()
        [[True, False, False]]
        """
        found = nonconformity_of(self.model_, X, {} if y is None else y, sample_domain)
        if not len(found.values):
            raise InputError(" ".join([*found.notes, "Label some randomly drawn rows."]))
        ready = copy.copy(self)
        ready._model = self._model.calibrated(found.domain, found.values)
        for note in found.notes:
            warnings.warn(note, AdaptationWarning, stacklevel=2)
        return ready

    def novelty(self, X: Any, sample_domain: Any = None) -> Any:
        """(rows,) from 0 to 1: how unlike all classes each row is, or a regression's source.

        It is the row's rank among left-out source rows, so ``novelty > 0.95`` flags at most about
        5% of rows like theirs. The shift that a target showed when the model was adapted to it is
        allowed for. Rows are taken as in `predict`, and Dask input gives lazy results.

        Examples
        --------
        >>> from sklearn.datasets import load_wine
        >>> from emfs_dask import EMFSClassifier
        >>> X, y = load_wine(return_X_y=True)
        >>> model = EMFSClassifier().fit(X, y)
        >>> (model.novelty([X[0], 0 * X[0]]) > 0.95).tolist()
        [False, True]
        """
        return self._map_rows(self.model_.novelties, X, sample_domain)

    def window_features(
        self, samples: Any, *, time: Any = None, rate: float | None = None, like: Any = None
    ) -> np.ndarray:
        """The rows that `predict` takes, from raw samples. See `FittedModel.window_features`."""
        return self.model_.window_features(samples, time=time, rate=rate, like=like)

    def predict_windows(
        self,
        samples: Any,
        sample_domain: Any = None,
        *,
        time: Any = None,
        rate: float | None = None,
        like: Any = None,
    ) -> Any:
        """`predict`, for each row of `window_features`."""
        features = self.window_features(samples, time=time, rate=rate, like=like)
        return self.predict(features, sample_domain)

    def stream(
        self, sample_domain: Any = None, *, rate: float | None = None, like: Any = None
    ) -> Stream:
        """A `Stream`, which predicts one recording's windows while its samples arrive.

        ``rate`` and ``like`` are as in `window_features`.
        """
        return self.model_.stream(sample_domain, rate=rate, like=like)

    def _reading(self) -> dict[str, Any]:
        """The settings that a `Schema` holds."""
        return {
            "missing": settings.one_of("missing", self.missing, POLICIES),
            "columns": settings.one_of("columns", getattr(self, "columns", "same"), MATCHINGS),
        }

    def _source_sequences(self, table: Table, recordings: Any, used: Any) -> SourceSequences | None:
        """Of a fit's table, whose first part has the ``used`` rows of X."""
        if recordings is None:
            return None
        part, schema, n_sources = table.parts[0], table.schema, len(table.sources)
        return SourceSequences.of(
            Matrix(part.x, schema.names, dict(schema.categories), dates=list(schema.dates)),
            part.y if table.classes is None else Coded(part.y, table.classes),
            recordings if used is None else select(recordings, used),
            part.domain,
            part.group,
            derive(partial(np.greater, n_sources), part.domain, bool)
            if getattr(part.domain, "shape", ())
            else True,
        )

    def _learn_smoothing(self, sequences: SourceSequences | None, labels: Any = None) -> None:
        if sequences is not None:
            self._model = sequences.with_smoothing(
                self._model, getattr(self, "class_weight", None), labels
            )

    def _map_rows(self, function: RowFunction, X: Any, sample_domain: Any) -> Any:
        require_same_order(X, sample_domain=sample_domain)
        matrix = matrix_for(self.model_, X, sample_domain, title=type(self).__name__)
        return map_rows(self.model_, function, matrix, sample_domain)

    def _score(self, metric: Callable[..., float], X: Any, y: Any, weights: Any, ids: Any) -> float:
        require_same_order(X, y=y, sample_weight=weights)
        rows = partial(matrix_for, self.model_, X, ids)
        return metric(y, self.predict(X, ids), weights, rows)

    def _fitted_state(self) -> dict[str, Any]:
        return self.model_.state()

    def _restore(self, state: dict[str, Any]) -> None:
        self._model = FittedModel.restore(state)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_clone__(self) -> Self:
        """A clone is fitted by a tool, which may have sliced or masked the user's arguments."""
        clone = super().__sklearn_clone__()
        clone._is_clone = True
        return clone

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing != "error"
        return tags

    def __setattr__(self, name: str, value: Any) -> None:
        # A pipeline prints its steps' parameters itself, so the values must hide themselves.
        if name == "storage_options" and isinstance(value, Mapping) and value:
            value = value if isinstance(value, _HiddenOptions) else _HiddenOptions(value)
        elif name == "store" and type(value) is str and "://" in value:
            value = _HiddenURL(value)
        super().__setattr__(name, value)

    def _refuse_masked_labels(self, given: Inputs, sample_domain: Any) -> None:
        """With no ``sample_domain``, skada's pipeline takes the label -1 as a target's mark."""
        y = given.parts[0].y
        may_be_masked = self._is_clone and "skada" in sys.modules and len(given.parts) == 1
        is_numeric = isinstance(y, np.ndarray) and y.ndim == 1 and y.dtype.kind in "if"
        if (
            may_be_masked
            and sample_domain is None
            and is_numeric
            and y.min() == -1
            and len(np.unique(y)) > 2
        ):
            raise InputError(
                "y holds -1, with which skada marks the rows of a target, but there is no "
                "sample_domain. Pass sample_domain=np.where(y == -1, -1, 1), or a column of "
                "ones if -1 is a label like any other."
            )

    @contextmanager
    def _job(self, given: Inputs, *, use_target: bool) -> Iterator[tuple[Job, Inputs]]:
        """Hold the store, check that the workers can do their part, and make the table."""
        max_store = settings.byte_count("max_store", self.max_store)
        missing = self._reading()["missing"]
        with ExitStack() as stack:
            workspace = None
            if self.store is not None:
                workspace = stack.enter_context(open_workspace(self._location()))
            stores = [store_of(part.x) for part in given.parts]
            runner = self._runner(
                [*stores, workspace.location if workspace and max_store else None]
            )
            resources = Resources.of(runner.client)
            # The smallest that the job can be, so that a hopeless one is refused unread.
            n_rows, n_columns = given.parts[0].x.shape
            least = self._as_encoded(DataShape(n_rows, n_columns, nonzeros_per_row=1))
            self._plan(least, resources).require_fit(resources)
            used = usable_rows(given, use_target=use_target, missing=missing)
            table = make_table(
                used, classify=is_classifier(self), may_reduce=self._may_reduce(), missing=missing
            )
            table = with_effects(runner, with_fills(runner, table))
            yield Job(table, runner, resources, workspace, max_store), used

    def _runner(self, stores: list[Location | None]) -> Runner:
        """On the user's cluster, if there is one. Its workers must reach these ``stores``."""
        if (client := active_client()) is None:
            return Runner(None)
        return Runner(client, check=check_workers(client, [s for s in stores if s is not None]))

    def _may_reduce(self) -> bool:
        """Whether a wide, sparse table gets a `Reduction`, or its rows are made dense."""
        return True

    def _as_encoded(self, shape: DataShape) -> DataShape:
        """From the shape of an input, to that which a plan takes."""
        nonzeros = shape.nonzeros_per_row
        if nonzeros and self._may_reduce() and is_wide_and_sparse(shape.n_columns, nonzeros):
            return replace(shape, n_columns=N_KEPT + N_AXES)
        return replace(shape, nonzeros_per_row=0)

    def _plan(self, shape: DataShape, resources: Resources) -> Plan:
        raise NotImplementedError

    def _location(self) -> Location:
        try:
            return Location.parse(self.store, self.storage_options)
        except TypeError:
            raise InputError(f"store must be a path or a URL, not {self.store!r}.") from None


class Classifier(ClassifierMixin, Estimator):
    classes_ = of_model("classes_")

    __metadata_request__predict_proba: ClassVar = ROW_METADATA
    __metadata_request__decision_function: ClassVar = ROW_METADATA

    def decision_function(
        self, X: Any, sample_domain: Any = None, *, allow_source: bool = True
    ) -> Any:
        """(rows, classes) scores; with two classes, (rows,) in favour of the second."""
        scores = self._map_rows(self.model_.scores, X, sample_domain)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict_proba(self, X: Any, sample_domain: Any = None, *, allow_source: bool = True) -> Any:
        """(rows, classes) probabilities, in the order of ``classes_``."""
        return self._map_rows(self.model_.probabilities, X, sample_domain)

    def predict_set(self, X: Any, sample_domain: Any = None, *, coverage: float = 0.9) -> Any:
        """(rows, classes) bool: sets that hold the true class of at least this share of the rows.

        It needs `calibrate`. The share is a mean over the rows and the draws of labels, and does
        not hold for each class. A set has the predicted class, and all of them if
        ``missing="drop"`` leaves its row out. Dask input gives lazy results.
        """
        return self._map_rows(partial(self.model_.covering, coverage), X, sample_domain)

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        sample_domain: Any = None,
        *,
        allow_source: bool = True,
    ) -> float:
        """The accuracy, on the rows that get a prediction.

        Lazy input is summed on the workers. Unlike `check`, it counts rows that a fit learnt from.
        """
        return self._score(accuracy, X, y, sample_weight, sample_domain)

    def _warn_if_collapsed(self, predicted_counts: np.ndarray) -> None:
        """The counts are in the order of the coded classes."""
        if predicted_counts.max() == predicted_counts.sum() >= LEAST_ROWS_TO_JUDGE:
            only = (self._model.outputs.coded_classes or [])[predicted_counts.argmax()]
            warnings.warn(
                f"The model has collapsed: it predicts {only!r} for every row that was checked. "
                "Do the columns tell the classes apart?",
                AdaptationWarning,
                stacklevel=3,
            )
