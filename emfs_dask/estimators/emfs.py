"""The EMFS classifier and regressor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import MultiOutputMixin, RegressorMixin

from emfs_dask.errors import InputError
from emfs_dask.estimators import settings
from emfs_dask.estimators.adapting import EMFSEstimator, Targets
from emfs_dask.estimators.base import Classifier
from emfs_dask.estimators.scores import r_squared
from emfs_dask.model.schema import Outputs


class EMFSClassifier(Classifier, EMFSEstimator):
    """Classify an unlabelled target with features that it shares with the labelled sources.

    It builds on Deng, Lendasse, Ong, Tsang, Chen and Zheng, "Domain Adaption via Feature Selection
    on Explicit Feature Map", IEEE Transactions on Neural Networks and Learning Systems 30(4),
    1180-1190, 2019.

    Parameters
    ----------
    kernel : "poly", "gaussian", "fourier", "rules", one of the public maps, or a list of these.
        "auto" weighs "poly", linear terms and the leaves of boosted trees by validation on the
        source, or "rules" for those leaves if there are over 10 classes. "fourier" has 8,192
        features, and "rules" are the nodes of 40 trees.
    degree : the degree of "poly" and "gaussian"
    basis : "pca" maps the top 128 principal axes when there are more columns than that. "input"
        maps the columns themselves.
    scale : how columns are scaled: "standard", "range", "clipped" or "none". "auto" is "range",
        or "clipped" if most of over 128 columns have heavy tails.
    features_per_round, max_rounds, regularization : the paper's B (for each map), T and gamma. A
        large source may get more rules than B and T allow. "auto" validates gamma on the source. A
        number applies to the kernel, or to the rules if they are the only map.
    target_shares : the class priors of this fit's targets, if they are known: a mapping from class
        to share, or a sequence in the order of ``classes_``. A class with none is never predicted.
    class_weight : "balanced", or a dict from class to weight, as in scikit-learn. It multiplies the
        classes' odds after adapting, so that a rare class is found more often.
    scoring : "auto" reads the rows only a few times, and scores a degree-2 map of over 400
        correlated columns through a checked shortlist. "exact" reads them twice a round, and scores
        every feature. "shortlist" skips the check, and stores no map.
    adapt : False ignores the target, which gives the baseline
    algorithm : "default", or "paper" for the published steps. See `paper`.
    missing : what a NaN or an infinity does: "error"; "drop", which leaves its row out of the fit
        and gives it no prediction; or "mean" or "zero", which fill it
    columns : "same" needs the source's columns in every target. "shared" lets each target use those
        that it has: a column that is absent or empty is left out of that target's model, and
        ``held_back_`` says what that costs. "interpolate" resamples columns that are named by
        numbers, such as wavelengths, and never extrapolates.
    store : a folder or URL for the map and the checkpoints. The map is streamed without it.
    storage_options : for fsspec, when ``store`` is a URL. They are never saved or printed.
    max_store : a larger map is streamed even with a ``store``
    random_state : seeds the sample, the validation rows and the trees

    Attributes
    ----------
    classes_ : (classes,)
    sources_, targets_ : the sources' ids, and the targets' names. An unnamed target is -1.
    selected_ : (K,) the selected features' indices in the model's maps, laid side by side
    coef_, intercept_ : (classes, K) and (classes,), on the output of `transform`
    feature_importances_ : (columns,) each input column's share of the effect on the predictions
    n_mapped_features_ : the size of those maps
    scale_ : the column scaling that was used
    history_ : for each round on the first map, a dict of ``round``, ``n_selected``, ``n_active``,
        ``gamma``, ``objective``, ``iterations``, ``marginal_distance``, ``conditional_distance``
        and ``changed_labels``. The last three are measured on 1,000 sampled rows of each side. A
        distance is the squared gap between the means of the features in use, over their total
        variance.
    new_domain_ : with several sources, the accuracy to expect on a new one: a dict of the ``mean``,
        ``low`` and ``high`` over left-out sources, and of each ``by_source``. Otherwise None.
    held_back_ : why the fit adapted less than it could or deserves doubt, or None

    Notes
    -----
    For a target's rows, the scores are ``transform(X) @ coef_.T + intercept_``. A source's rows get
    the shared model's. With several targets, `transform` and ``coef_`` hold each one's features
    side by side, and a row has zeros in the others'.

    A fit warns if the solver does not converge, if one class is predicted for all rows, and if the
    target is unlike the source. It logs its stages to the ``emfs_dask`` logger at INFO level.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> target = 1.2 * X[1::2] + 4 * X.std(axis=0)  # as if from another laboratory
    >>> model = EMFSClassifier().fit(X[::2], y[::2], X_target=target)
    >>> model.score(target, y[1::2]) > 0.9
    True
    """

    _prior_name = "target_shares"

    def __init__(
        self,
        *,
        kernel: Any = "auto",
        degree: int = 2,
        basis: str = "pca",
        scale: str = "auto",
        features_per_round: int = 200,
        max_rounds: int = 8,
        regularization: float | str = "auto",
        target_shares: Mapping[Any, float] | Sequence[float] | None = None,
        class_weight: Mapping[Any, float] | str | None = None,
        scoring: str = "auto",
        adapt: bool = True,
        algorithm: str = "default",
        missing: str = "error",
        columns: str = "same",
        store: Any = None,
        storage_options: Mapping[str, Any] | None = None,
        max_store: int | str = "50GB",
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.basis = basis
        self.scale = scale
        self.features_per_round = features_per_round
        self.max_rounds = max_rounds
        self.regularization = regularization
        self.target_shares = target_shares
        self.class_weight = class_weight
        self.scoring = scoring
        self.adapt = adapt
        self.algorithm = algorithm
        self.missing = missing
        self.columns = columns
        self.store = store
        self.storage_options = storage_options
        self.max_store = max_store
        self.random_state = random_state

    @classmethod
    def paper(cls, **params: Any) -> Self:
        """The published algorithm on unit rows of the input, with gamma = 1."""
        published = cls(
            algorithm="paper", kernel="poly", basis="input", scale="none", regularization=1.0
        )
        return published.set_params(**params)

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        X_target: Any = None,
        sample_domain: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        recording: Any = None,
        y_target: Any = None,
        target_domain: Any = None,
        new_classes: Sequence[Any] = (),
        standards: Any = None,
    ) -> Self:
        """Learn from the labelled rows of X, adapted to each target.

        Parameters
        ----------
        X_target : one target, or a dict from names to targets
        sample_domain : tells the sources in X apart. Each negative id marks a target's rows,
            whose y is never read.
        sample_weight : how much each source row counts, relative to the others
        groups : an id for each row, such as its patient. A group never lies on both sides of a
            validation split. By default, the ``X`` of overlapping windows brings its own.
        recording : an id for each row, if the rows of each id and domain are in the order of time.
            The fit then learns what `predict_sequence` needs. The ``X`` of windows brings its own.
        y_target : labels that the fit may use: a dict from the position of a row to its label, or
            a column with None or NaN where none is known. The rows are those of ``X_target``, or
            of X if there is none. With a dict of targets, a dict of those by name.
        target_domain : the name of each row's target, if ``X_target`` is one table of several
        new_classes : labels in ``y_target`` that the source lacks. Others count as misspelt.
        standards : ``(on_source, on_target)``: samples that both instruments measured, row by row,
            with no labels. They fix the instruments' difference, so a target's mean and class
            priors are not assumed, and they bridge other columns. One pair serves all targets, or
            give a dict of pairs by name.

        Notes
        -----
        - With no target, the fit is plain supervised learning. With ``X_target``, the label -1 is
          an ordinary class.
        - ``sample_domain`` may be one id for all rows, or text, which names sources. Without it the
          source's id is 0. A name that a source and a target share means the target.
        - A row of weight 0 is left out, and a target's weights are not read.
        - A fit takes up to 1,000 targets, and 2,000 labels for each, which it draws if there are
          more. Give all of a target's labels each time. ``adapt=False`` ignores them, and `paper`
          takes one target and no labels.
        - Only the targets that have a new class among their labels predict it.
        """
        targets = Targets(X_target, y_target, target_domain, new_classes, standards)
        self._fit(X, y, targets, sample_domain, sample_weight, groups, recording)
        result = self._model.result()
        if result.predicted_counts is not None and (result.prior is None or result.prior.max() < 1):
            self._warn_if_collapsed(result.predicted_counts)
        return self

    def _is_paper(self) -> bool:
        paper = settings.one_of("algorithm", self.algorithm, ["default", "paper"]) == "paper"
        if paper and self.target_shares is not None:
            raise InputError("The published algorithm has no use for target_shares.")
        return bool(paper)

    def _prior(self, given: Any, outputs: Outputs) -> np.ndarray | None:
        if given is None:
            return None
        known = outputs.source_classes
        if isinstance(given, Mapping | pd.Series):
            unknown = [label for label in dict(given) if label not in known]
            if unknown:
                raise InputError(f"target_shares names {unknown}, but the classes are {known}.")
            given = [dict(given).get(label, 0) for label in known]
        if np.shape(given) != (len(known),):
            raise InputError(f"target_shares needs a share for each of {known}, not {given!r}.")
        shares = np.array([settings.positive("A share", share, or_zero=True) for share in given])
        if shares.sum() == 0:
            raise InputError("target_shares are all zero.")
        return shares / shares.sum()


class EMFSRegressor(MultiOutputMixin, RegressorMixin, EMFSEstimator):
    """Predict one or several numbers for an unlabelled target.

    An output that no source row has below 0, such as a count, is predicted as the larger of 0 and
    ``transform(X) @ coef_.T + intercept_``. A negative answer or ``target_mean`` lifts that floor
    for its target.

    The parameters and attributes are those of `EMFSClassifier`, less those about classes, and:

    Parameters
    ----------
    target_mean : the target's mean output, or one for each output, if it is known. Without it, a
        guard judges whether a shift comes from the instrument or from the population.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(400, n_features=5, random_state=0)
    >>> target = X[300:] + 2  # every sensor reads too high
    >>> model = EMFSRegressor(max_rounds=2).fit(X[:300], y[:300], X_target=target)
    >>> model.score(target, y[300:]) > 0.8
    True
    """

    _prior_name = "target_mean"

    def __init__(
        self,
        *,
        kernel: Any = "auto",
        degree: int = 2,
        basis: str = "pca",
        scale: str = "auto",
        features_per_round: int = 200,
        max_rounds: int = 8,
        regularization: float | str = "auto",
        target_mean: float | Sequence[float] | None = None,
        scoring: str = "auto",
        adapt: bool = True,
        missing: str = "error",
        columns: str = "same",
        store: Any = None,
        storage_options: Mapping[str, Any] | None = None,
        max_store: int | str = "50GB",
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.basis = basis
        self.scale = scale
        self.features_per_round = features_per_round
        self.max_rounds = max_rounds
        self.regularization = regularization
        self.target_mean = target_mean
        self.scoring = scoring
        self.adapt = adapt
        self.missing = missing
        self.columns = columns
        self.store = store
        self.storage_options = storage_options
        self.max_store = max_store
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        X_target: Any = None,
        sample_domain: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        recording: Any = None,
        y_target: Any = None,
        target_domain: Any = None,
        standards: Any = None,
    ) -> Self:
        """As `EMFSClassifier.fit`, with y of shape (rows,) or (rows, outputs)."""
        targets = Targets(X_target, y_target, target_domain, (), standards)
        self._fit(X, y, targets, sample_domain, sample_weight, groups, recording)
        return self

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        sample_domain: Any = None,
        *,
        allow_source: bool = True,
    ) -> float:
        """R², on the rows that get a prediction."""
        return self._score(r_squared, X, y, sample_weight, sample_domain)

    def predict_interval(self, X: Any, sample_domain: Any = None, *, coverage: float = 0.9) -> Any:
        """(rows, 2) lower and upper ends that hold at least this share of the true values.

        It needs `calibrate`. The share is a mean over the rows and the draws of labels. All of a
        target's intervals have one width. Several outputs give (rows, outputs, 2), and each has
        that share. Dask input gives lazy results.
        """
        return self._map_rows(partial(self.model_.covering, coverage), X, sample_domain)

    def _prior(self, given: Any, outputs: Outputs) -> np.ndarray | None:
        if given is None:
            return None
        names = outputs.names
        if isinstance(given, Mapping | pd.Series) and set(dict(given)) == set(names):
            given = [given[name] for name in names]
        means = np.ravel(given)
        if (
            means.dtype.kind not in "iuf"
            or len(means) != outputs.count
            or not np.isfinite(means).all()
        ):
            raise InputError(
                f"target_mean needs a number for each of the {outputs.count} output(s), not "
                f"{given!r}."
            )
        return means.astype(float)
