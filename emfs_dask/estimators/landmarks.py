"""The shared-landmarks classifier."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import NoneType
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from emfs_dask.cluster.resources import Resources
from emfs_dask.deferred import da
from emfs_dask.engine.columns import count_by_block
from emfs_dask.engine.plan import DataShape, Plan
from emfs_dask.errors import AdaptationWarning, InputError
from emfs_dask.estimators import settings
from emfs_dask.estimators.base import Classifier, found_by_fit
from emfs_dask.estimators.inputs import gather_inputs
from emfs_dask.estimators.sequences import as_recordings
from emfs_dask.landmarks.fit import fit_landmarks
from emfs_dask.landmarks.recipe import LandmarkConstants, LandmarkRecipe, plan_landmarks
from emfs_dask.model.fitted import FittedModel
from emfs_dask.model.result import Result
from emfs_dask.model.rows import require_same_order

_HEADS = ("ridge", "svm", "knn")


class LandmarkClassifier(Classifier):
    """Classify rows of an unseen domain, having learnt from the rows that several sources share.

    Parameters
    ----------
    n_components : the number of random Fourier features
    sigma : their bandwidth, in scaled units. With "median", 2 sigma^2 is the median squared
        distance between rows. "auto" tries multiples of that sigma on left-out sources.
    scale : how columns are scaled: "standard", "range", "none", or "auto", which takes "standard"
        unless "none" is clearly better. A constant column is ignored.
    consensus : whether to drop rows whose label the other sources contradict, and to report the
        sources that disagree
    keep : the share of each source's remaining rows that become landmarks. "auto" keeps 50,000
        rows, but at least 25% and at most 90%.
    head : "ridge", which gathers no rows; "svm"; "knn"; or a scikit-learn classifier
    regularization : the ridge's penalty, or "auto" to choose it by leaving sources out
    class_weight : "balanced", or a dict from class to weight, as in scikit-learn. It multiplies
        ``sample_weight``. The "knn" head takes none.
    algorithm : with "paper", every feature sees all columns, and a source's weights aim at the
        other sources' plain mean, whatever their class shares
    missing : what a NaN or an infinity does: "error"; "drop", which leaves its row out of the fit
        and gives it no prediction; or "mean" or "zero", which fill it
    store : a folder or URL for the map and the checkpoints. The map is streamed without it.
    storage_options : for fsspec, when ``store`` is a URL. They are never saved or printed.
    max_store : a larger map is streamed even with a ``store``
    random_state : seeds the features and the samples of rows

    Attributes
    ----------
    classes_ : (classes,)
    sources_ : the sources' ids
    new_domain_ : the accuracy on left-out sources, as in `EMFSClassifier`
    source_report_ : for each source, a dict of ``source``, ``rows``, ``landmarks``,
        ``suspect_rows``, ``disagreement`` and ``suspect``
    weights_, landmarks_, suspects_ : (rows,). They are lazy Dask arrays unless X was in memory.
    feature_importances_ : (columns,) each input column's share of the effect on the predictions
    scale_, sigma_, regularization_ : the settings that were used

    References
    ----------
    Sarah M. Erfani, Mahsa Baktashmotlagh, Masud Moshtaghi, Vinh Nguyen, Christopher Leckie, James
    Bailey and Kotagiri Ramamohanarao. From Shared Subspaces to Shared Landmarks: A Robust
    Multi-Source Classification Approach. AAAI 2017.

    Notes
    -----
    - Lazy results read X again, so it must be unchanged. `save` keeps none of the three, and
      refuses a scikit-learn head. A saved "knn" model contains the landmarks' features.
    - `predict_proba` is a softmax whose temperature is fitted on left-out sources. Wrong labels
      there make it too cautious, as do heads other than ridge on large data.
    - The samples of rows, the columns' quantiles and the "knn" head ignore ``sample_weight``. A
      scikit-learn head must accept it.
    - With a ``store``, the map takes 4 bytes for each row and feature, and the features, filter,
      weights and sums are kept as they finish. Another ``keep``, ``head`` or ``regularization``
      reuses the earlier stages.
    - The limits are 1,000 sources and 10,000 classes, and sources x classes x features sums must
      fit in a worker. A head other than ridge trains on the driver, on at most 2^27 / max(features,
      columns) landmarks.

    Examples
    --------
    Five people record three activities, and person 2 mixes up the labels:

    >>> import warnings
    >>> import numpy as np
    >>> from sklearn.datasets import make_blobs
    >>> X, activity = make_blobs(1000, n_features=6, centers=3, random_state=0)
    >>> person = np.arange(1000) % 5
    >>> y = np.where(person == 2, (activity + 1) % 3, activity)
    >>> with warnings.catch_warnings(action="ignore"):  # the fit warns of that person
    ...     model = LandmarkClassifier(n_components=128).fit(X, y, sample_domain=person)
    >>> [entry["source"] for entry in model.source_report_ if entry["suspect"]]
    [2]
    >>> model.score(X, activity)
    1.0
    """

    _constants = LandmarkConstants()

    sigma_ = found_by_fit("sigma")
    regularization_ = found_by_fit("regularization")
    source_report_ = found_by_fit("source_report")

    def __init__(
        self,
        *,
        n_components: int = 2048,
        sigma: float | str = "auto",
        scale: str = "auto",
        consensus: bool = True,
        keep: float | str = "auto",
        head: Any = "ridge",
        regularization: float | str = "auto",
        class_weight: Mapping[Any, float] | str | None = None,
        algorithm: str = "default",
        missing: str = "error",
        store: Any = None,
        storage_options: Mapping[str, Any] | None = None,
        max_store: int | str = "50GB",
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.sigma = sigma
        self.scale = scale
        self.consensus = consensus
        self.keep = keep
        self.head = head
        self.regularization = regularization
        self.class_weight = class_weight
        self.algorithm = algorithm
        self.missing = missing
        self.store = store
        self.storage_options = storage_options
        self.max_store = max_store
        self.random_state = random_state

    @classmethod
    def paper(cls, **params: Any) -> Self:
        """The published method: columns in [0, 1], no filter, and a linear SVM on a quarter."""
        published = cls(
            algorithm="paper",
            n_components=1024,
            sigma="median",
            scale="range",
            consensus=False,
            keep=0.25,
            head="svm",
        )
        return published.set_params(**params)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_domain: Any = None,
        *,
        sample_weight: Any = None,
        groups: Any = None,
        recording: Any = None,
    ) -> Self:
        """``sample_domain`` tells the sources apart. Rows where it is negative are ignored.

        A row's ``sample_weight`` counts in the validation, the filter, the landmark weights and
        the head. Only the ratios matter, and a row with weight 0 is ignored. ``groups`` and
        ``recording`` are as in `EMFSClassifier.fit`.
        """
        recipe = self._recipe()
        takes_weights = isinstance(self.head, str) or has_fit_parameter(self.head, "sample_weight")
        if sample_weight is not None and not takes_weights:
            raise InputError(
                f"The head, a {type(self.head).__name__}, takes no sample_weight. "
                "Use another head, or leave the weights out."
            )
        if self.class_weight is not None and (self.head == "knn" or not takes_weights):
            raise InputError("This head cannot weigh its rows. Use another, or no class_weight.")
        given = gather_inputs(X, y, None, sample_domain, sample_weight, groups=groups)
        self._refuse_masked_labels(given, sample_domain)
        require_same_order(X, recording=recording)
        recordings = as_recordings(X, recording, given.parts[0].x.shape[0])
        with self._job(given, use_target=False) as (job, inputs):
            sequences = self._source_sequences(job.table, recordings, inputs.used)
            weight = settings.class_weight(self.class_weight, job.table.classes)
            fit = fit_landmarks(job, recipe, weight)
        table, features = job.table, fit.model.features
        result = Result(fit.model, [], fit.model.temperature, profile=fit.profile)
        about = {
            "scale": features.scaling.name,
            "sigma": features.sigma,
            "regularization": fit.regularization,
            "source_report": fit.source_report,
        }
        outputs, sources = given.outputs(table, y), [own["source"] for own in fit.source_report]
        self._model = FittedModel(table.schema, outputs, sources, result, adapts=False, about=about)
        self._learn_smoothing(sequences)
        self._results = RowResults(fit.results, inputs.used)
        _warn_of_suspects(fit.source_report)
        self._warn_if_collapsed(fit.predicted_counts)
        return self

    @property
    def weights_(self) -> Any:
        """The paper's beta. A source's weights sum to 1, and a suspect row has none."""
        return self._row_records()["weight"]

    @property
    def landmarks_(self) -> Any:
        """Whether the head was trained on the row."""
        return self._row_records()["landmark"]

    @property
    def suspects_(self) -> Any:
        """Whether the consensus filter dropped the row."""
        return self._row_records()["suspect"]

    def _row_records(self) -> Any:
        check_is_fitted(self)
        if getattr(self, "_results", None) is None:
            raise AttributeError("A saved model has no results for each row. Fit it again.")
        return self._results.records

    def _plan(self, shape: DataShape, resources: Resources) -> Plan:
        return plan_landmarks(shape, self._recipe(), resources)

    def _recipe(self) -> LandmarkRecipe:
        keep = settings.positive_or("auto", "keep", self.keep)
        if keep and keep > 1:
            raise InputError(f"keep is a share of the rows, so at most 1, not {self.keep!r}.")
        is_named = isinstance(self.head, str) and self.head in _HEADS
        if not (is_named or (isinstance(self.head, BaseEstimator) and is_classifier(self.head))):
            raise InputError(
                f"head must be {', '.join(map(repr, _HEADS))} or a scikit-learn classifier, "
                f"not {self.head!r}."
            )
        if isinstance(self.sigma, str):
            sigma = settings.one_of("sigma", self.sigma, ["auto", "median"])
        else:
            sigma = settings.positive("sigma", self.sigma)
        recipe = LandmarkRecipe(
            paper=settings.one_of("algorithm", self.algorithm, ["default", "paper"]) == "paper",
            n_components=settings.whole_number("n_components", self.n_components),
            scale=settings.one_of("scale", self.scale, ["auto", "none", "standard", "range"]),
            sigma=sigma,
            consensus=settings.one_of("consensus", self.consensus, [True, False]),
            keep=keep,
            head=self.head,
            regularization=settings.positive_or("auto", "regularization", self.regularization),
            seed=settings.seed_from(self.random_state),
            constants=self._constants,
        )
        if recipe.regularization and not recipe.is_ridge:
            raise InputError(
                'regularization applies only to head="ridge". To tune another head, pass a '
                "classifier, such as head=LinearSVC(C=10)."
            )
        return recipe


def _warn_of_suspects(report: list[dict[str, Any]]) -> None:
    suspects = [
        f"{entry['source']!r} ({entry['disagreement'] or 0:.0%} of its rows disagree, and "
        f"{entry['suspect_rows'] / entry['rows']:.0%} were left out)"
        for entry in report
        if entry["suspect"]
    ]
    if suspects:
        warnings.warn(
            f"The other sources contradict the labels of source {', '.join(suspects)}. "
            "Check the labels and the sensors.",
            AdaptationWarning,
            stacklevel=3,
        )


@dataclass(frozen=True)
class RowResults:
    """A fit's results for each row, in line with the rows that it was given."""

    fitted: np.ndarray | Callable[[], da.Array]
    """Records for the rows that were fitted on, or what makes them lazily."""
    used: Any = None
    """A NumPy or Dask mask of those rows, unless they are all."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Lazy results would take the source's rows with them, and so no pickle gets them."""
        return (NoneType, ()) if callable(self.fitted) else (RowResults, (self.records,))

    def __deepcopy__(self, memo: dict[int, Any]) -> RowResults:
        return self

    @cached_property
    def records(self) -> Any:
        """A record for each row that was given. It is all zeros if the row was ignored."""
        fitted = self.fitted() if callable(self.fitted) else self.fitted
        if self.used is None:
            return fitted
        if isinstance(fitted, np.ndarray):
            return _spread(np.asarray(self.used), fitted)
        mask = da.asarray(self.used).rechunk(max(fitted.chunks[0]))
        ends = np.cumsum(count_by_block(mask)).tolist()
        parts = [
            da.map_blocks(
                _spread,
                block,
                fitted[start:end].rechunk(-1),
                chunks=block.chunks,
                meta=da.utils.meta_from_array(fitted),
            )
            for block, start, end in zip(mask.blocks, [0, *ends], ends, strict=False)
        ]
        return da.concatenate(parts)


def _spread(mask: np.ndarray, records: np.ndarray) -> np.ndarray:
    out = np.zeros(len(mask), dtype=records.dtype)
    out[mask] = records
    return out
