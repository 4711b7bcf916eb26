"""What the EMFS classifier and regressor share: the fit, its targets, and the selected features."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import TransformerMixin, is_classifier

from emfs_dask.cluster.resources import Resources
from emfs_dask.emfs.answers import Answers
from emfs_dask.emfs.fit import Told, adapt_targets, fit_emfs
from emfs_dask.emfs.plan import plan_emfs
from emfs_dask.emfs.recipe import Constants, Recipe
from emfs_dask.emfs.source import SourceFit
from emfs_dask.engine.job import Job
from emfs_dask.engine.plan import DataShape, Plan
from emfs_dask.errors import AdaptationWarning, InputError
from emfs_dask.estimators import settings
from emfs_dask.estimators.answers import gather_answers, given_labels, with_new_classes
from emfs_dask.estimators.base import ROW_METADATA, Estimator, of_model
from emfs_dask.estimators.checking import suggest_rows
from emfs_dask.estimators.columns import with_fills
from emfs_dask.estimators.correcting import correct_rows
from emfs_dask.estimators.inputs import (
    Inputs,
    complete_part,
    gather_inputs,
    is_dict,
    marked_targets,
)
from emfs_dask.estimators.kept import KeptSource
from emfs_dask.estimators.later import LaterTargets
from emfs_dask.estimators.matrices import store_of
from emfs_dask.estimators.recipe import recipe_of
from emfs_dask.estimators.sequences import as_recordings
from emfs_dask.estimators.tables import table_of_targets
from emfs_dask.model.categories import TARGET_ID, is_target_id, plain_id
from emfs_dask.model.fitted import FittedModel
from emfs_dask.model.result import Result
from emfs_dask.model.rows import require_same_order
from emfs_dask.model.schema import Outputs
from emfs_dask.model.selected import Selected
from emfs_dask.table.block import Block
from emfs_dask.table.table import Table

_MOST_WARNINGS = 10


class Targets(NamedTuple):
    """The arguments of ``fit`` that are about its targets."""

    x: Any = None
    y: Any = None
    domain: Any = None
    new_classes: Any = ()
    standards: Any = None


class EMFSEstimator(TransformerMixin, Estimator):
    kernel: Any
    degree: int
    basis: str
    scale: str
    features_per_round: int
    max_rounds: int
    regularization: float | str
    scoring: str
    adapt: bool
    columns: str
    random_state: Any

    _constants: ClassVar = Constants()
    """A subclass may give others, as the ablation does."""
    _prior_name: ClassVar[str]
    """The parameter that says what the user knows of a target."""
    _prior_is_spent = False
    """Whether that parameter has gone to the targets for which it was set."""
    _source = KeptSource()

    __metadata_request__transform: ClassVar = ROW_METADATA

    targets_ = of_model("targets_")
    coef_ = property(lambda self: Selected(self.model_).linear[0].T)
    intercept_ = property(lambda self: Selected(self.model_).linear[1])
    selected_ = property(lambda self: Selected(self.model_).indices[0])
    n_mapped_features_ = property(lambda self: Selected(self.model_).indices[1])
    history_ = property(lambda self: self.model_.result().history)
    held_back_ = of_model("held_back")

    def _fit(
        self,
        X: Any,
        y: Any,
        targets: Targets,
        sample_domain: Any,
        sample_weight: Any,
        groups: Any,
        recording: Any,
    ) -> None:
        """A fit that fails leaves an earlier one whole."""
        recipe, classify, reading = self._recipe(), is_classifier(self), self._reading()
        targets = targets if self.adapt else Targets()
        # What a target lacks, and what its standards teach, is judged beside the source's model.
        is_later = self.adapt and (targets.standards is not None or self.columns == "shared")
        now = Targets() if is_later else targets
        given = gather_inputs(
            X,
            y,
            now.x,
            sample_domain,
            sample_weight,
            classify=classify,
            target_domain=now.domain,
            groups=groups,
            columns=self.columns,
        )
        later = self._later_targets(given, targets) if is_later else Targets()
        recipe = replace(recipe, has_later_target=later.x is not None)
        self._refuse_masked_labels(given, sample_domain)
        self._refuse_sliced_positions(given, targets)
        labels = given_labels(now.y, given, X if now.x is None else now.x)
        require_same_order(X, recording=recording)
        recordings = as_recordings(X, recording, given.parts[0].x.shape[0])
        fitted = copy.copy(self)
        with self._job(given, use_target=self.adapt and not is_later) as (job, inputs):
            table = job.table
            if recipe.paper and (len(table.targets) > 1 or labels):
                raise InputError("The published algorithm has one target, and no y_target.")
            outputs = with_new_classes(given.outputs(table, y), now.new_classes, labels)
            prior = self._prior(getattr(self, self._prior_name), outputs) if self.adapt else None
            if prior is not None and not (classify or table.targets or recipe.has_later_target):
                raise InputError("target_mean needs a target. Give X_target too.")
            # Class priors alone make a target too, which has no rows.
            names = table.targets or [TARGET_ID] * (prior is not None and later.x is None)
            priors = [prior] * len(names)
            weight = settings.class_weight(getattr(self, "class_weight", None), table.classes)
            answers = gather_answers(labels, table, outputs)
            sequences = self._source_sequences(table, recordings, inputs.used)
            fit = fit_emfs(job, recipe, priors, answers, weight)
            model = FittedModel(
                replace(table.schema, **reading),
                outputs,
                table.sources,
                replace(fit.shared, never_negative=fit.never_negative),
                adapts=self.adapt,
                about={"scale": fit.scale},
                source_corrections=fit.corrections,
            )
            kept = fit.source and fit.source.to_keep(is_whole=fit.is_whole)
            fitted._source, fitted._prior_is_spent = KeptSource(kept), bool(table.targets)
            fitted._add_targets(model, names, fit.targets, priors, answers, table)
            if later.x is not None:
                # Only standards leave a small source nothing to learn again with its target.
                source = kept if later.standards is None else fit.source
                assert source is not None
                fitted._adapt(source, later, prior, None if fit.is_whole else job)
        fitted._learn_smoothing(sequences)
        self._model, self._source = fitted._model, fitted._source
        self._prior_is_spent = fitted._prior_is_spent

    def _later_targets(self, given: Inputs, targets: Targets) -> Targets:
        """The targets as `adapt_to` takes them, although negative ids may mark them in X."""
        if self._is_paper():
            raise InputError('The published algorithm takes no standards, and no columns="shared".')
        marked, ids = marked_targets(given)
        if marked is not None and (targets.x is not None or targets.y is not None):
            raise InputError(
                'With standards or columns="shared", negative ids go with neither X_target nor '
                "y_target. Give all of the targets' rows as X_target."
            )
        if marked is not None:
            return targets._replace(x=marked, domain=ids)
        if targets.x is None and any(
            own is not None for own in (targets.y, targets.domain, targets.standards)
        ):
            raise InputError(
                "standards, y_target and target_domain need a target. Give X_target too."
            )
        return targets

    def adapt_to(
        self,
        X_target: Any,
        y_target: Any = None,
        name: Any = None,
        *,
        target_domain: Any = None,
        new_classes: Sequence[Any] = (),
        target_shares: Any = None,
        target_mean: Any = None,
        standards: Any = None,
    ) -> Self:
        """A new estimator that knows one more target, and predicts for it by default.

        The sources are not read again. The arguments are those of `fit`, so several targets can
        be added at once. A target that has a known ``name`` is replaced, and its labels with it.

        ``target_shares``, or a regression's ``target_mean``, is what you know of these targets. The
        estimator's parameter of that name counts only if it was set after the last target was
        added. A target that is replaced keeps what was known of it, and what its ``standards``
        taught.

        Examples
        --------
        >>> from sklearn.datasets import load_wine
        >>> from emfs_dask import EMFSClassifier
        >>> X, y = load_wine(return_X_y=True)
        >>> model = EMFSClassifier().fit(X[::2], y[::2])
        >>> target = 1.2 * X[1::2] + 4 * X.std(axis=0)
        >>> model.adapt_to(target, name="other lab").score(target, y[1::2]) > 0.9
        True
        """
        model, later = self.model_, copy.copy(self)
        if name is not None and (target_domain is not None or is_dict(X_target)):
            raise InputError("name is for one target. Several are named by their own keys or ids.")
        if X_target is None:
            raise InputError("adapt_to needs the rows of a target.")
        if isinstance(name, float) and not np.isfinite(name):
            raise InputError(f"name is {name}. Give the target some text, or a whole number.")
        later.adapt = True
        source = self._kept_source()
        if name is None and target_domain is None and not is_dict(X_target):
            name = min([0, *filter(is_target_id, model.targets)]) - 1
        names = target_domain if name is None else plain_id(name)
        prior = self._later_prior({"target_shares": target_shares, "target_mean": target_mean})
        later._adapt(source, Targets(X_target, y_target, names, new_classes, standards), prior)
        return later

    def _adapt(
        self,
        source: SourceFit,
        targets: Targets,
        prior: np.ndarray | None,
        whole: Job | None = None,
    ) -> None:
        """Add the targets to this estimator. ``whole`` is as in `adapt_targets`."""
        model, recipe, title = self.model_, self._recipe(), type(self).__name__
        read = LaterTargets.read(model, source, targets.x, targets.domain, targets.standards, title)
        given, schema = read.given, model.schema
        labels = given_labels(targets.y, given, targets.x)
        outputs = with_new_classes(model.outputs, targets.new_classes, labels)
        runner = self._runner([store_of(matrix.values) for matrix in given.matrices])
        if schema.missing == "drop":
            given = replace(given, parts=tuple(map(complete_part, given.parts)))
        elif schema.missing == "mean" and schema.means is None:
            schema = replace(schema, means=model.means(len(model.sources)))
        table = with_fills(runner, table_of_targets(given, schema, list(model.sources)))
        names = [model.spelling(name) for name in table.targets]
        if lost := [name for name in read.names if name not in names]:
            raise InputError(
                f"The target {lost[0]!r} has no rows to fit on: each has a missing value."
            )
        kept = (model.targets[name].prior if name in model.targets else None for name in names)
        priors = [own if prior is None else prior for own in kept]
        answers = gather_answers(labels, table, outputs)
        each = [
            Told(
                known,
                own,
                bool(stub.transfer),
                tuple(np.flatnonzero(schema.encoded_from(stub.absent)).tolist()),
            )
            for known, own, stub in zip(priors, answers, read.stubs, strict=True)
        ]
        results = adapt_targets(runner, table, source, model.shared, recipe, each, whole)
        self._prior_is_spent = True
        model = replace(model, schema=schema, outputs=outputs, adapts=True)
        self._add_targets(model, names, read.finished(results, model), priors, answers, table)

    def correct(self, X: Any, sample_domain: Any = None) -> Any:
        """A domain's rows in the source's columns and units, for any other model or plot.

        They come in the input's container, and Dask input gives a lazy result. Ids, categories,
        flags, dates and gaps stay as they are, and so does a column that has not shifted. Rows are
        taken as in `predict`, and a source's lose its offset from the other sources.

        A shift that looks like a real change stays in the rows, with an `AdaptationWarning`.

        Examples
        --------
        >>> from sklearn.datasets import load_wine
        >>> from emfs_dask import EMFSClassifier
        >>> X, y = load_wine(return_X_y=True)
        >>> target = 1.2 * X[1::2] + 4 * X.std(axis=0)
        >>> model = EMFSClassifier().fit(X[::2], y[::2], X_target=target)
        >>> error = (model.correct(target) - X[1::2]) / X.std(axis=0)
        >>> bool(abs(error).mean() < 0.2)
        True
        """
        return correct_rows(self.model_, X, sample_domain, type(self).__name__)

    def for_target(self, name: Any = None) -> Self:
        """An estimator that knows only this target, or with no name the default one.

        Its ``coef_`` and features are that target's alone.
        """
        alone = copy.copy(self)
        alone._model = self.model_.for_target(name)
        return alone

    def suggest(
        self, X: Any, n: int = 30, sample_domain: Any = None, *, answered: Iterable[int] = ()
    ) -> np.ndarray:
        """The positions of the ``n`` rows of a target that are most worth labelling, best first.

        Rows whose labels a fit used, and those at the positions ``answered``, are not asked for
        again, and nor is their neighbourhood. There are fewer than ``n`` only if no more differ.

        Examples
        --------
        >>> from sklearn.datasets import load_wine
        >>> from emfs_dask import EMFSClassifier
        >>> X, y = load_wine(return_X_y=True)
        >>> target, truth = X[1::2], (y[1::2] + 1) % 3  # the classes have changed places
        >>> model = EMFSClassifier().fit(X[::2], y[::2], X_target=target)
        >>> rows = model.suggest(target, n=12)
        >>> told = model.adapt_to(target, {row: truth[row] for row in rows})
        >>> others = [row for row in range(len(target)) if row not in rows]
        >>> told.score(target[others], truth[others]) > 0.8
        True
        """
        seed = settings.seed_from(self.random_state)
        return suggest_rows(self.model_, X, n, sample_domain, answered, seed)

    def transform(self, X: Any, sample_domain: Any = None, *, allow_source: bool = True) -> Any:
        """The selected features, as (rows, len(selected_))."""
        return self._map_rows(Selected(self.model_).values, X, sample_domain)

    def fit_transform(
        self,
        X: Any,
        y: Any = None,
        *,
        X_target: Any = None,
        sample_domain: Any = None,
        sample_weight: Any = None,
        **of_targets: Any,
    ) -> Any:
        """Fit, and return the selected features of X, each row as a row of its own domain."""
        self.fit(
            X,
            y,
            X_target=X_target,
            sample_domain=sample_domain,
            sample_weight=sample_weight,
            **of_targets,
        )
        if sample_domain is None and self._model.target_named(self.sources_[0]) is not None:
            raise InputError(
                f"A target is named {self.sources_[0]}, which is the source's id too. Give the "
                'source another, such as sample_domain="source".'
            )
        return self.transform(X, self.sources_[0] if sample_domain is None else sample_domain)

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        """The selected features, such as ``acc_x*gyro_z`` and ``age>40 & plan=pro``.

        ``pc3`` is a principal axis, and ``amplitude`` falls as a row lies further from its domain's
        mean. A feature appears once for each alignment: ``[as is]``, ``[centred]`` and
        ``[rescaled]`` mark a map's further ones, and ``[linear]`` a linear term. A rule's
        thresholds are in the target's units.
        """
        return np.array(Selected(self.model_).names(input_features), dtype=object)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == self._prior_name:
            self.__dict__.pop("_prior_is_spent", None)
        super().__setattr__(name, value)

    def _prior(self, given: Any, outputs: Outputs) -> np.ndarray | None:
        """From what the user gave, the priors of the source's classes or the mean outputs."""
        raise NotImplementedError

    def _later_prior(self, arguments: dict[str, Any]) -> np.ndarray | None:
        given = arguments.pop(self._prior_name)
        if others := [name for name, value in arguments.items() if value is not None]:
            raise InputError(f"An {type(self).__name__} takes {self._prior_name}, not {others[0]}.")
        if given is None and not self._prior_is_spent:
            given = getattr(self, self._prior_name)
        return self._prior(given, self._model.outputs)

    def _add_targets(
        self,
        model: FittedModel,
        names: Sequence[Any],
        results: Sequence[Result],
        priors: Sequence[np.ndarray | None],
        answers: Sequence[Answers | None],
        table: Table,
    ) -> None:
        means: list[np.ndarray | None] = [None] * len(names)
        if table.schema.missing == "mean" and table.fills is not None and table.targets:
            means = list(table.fills[len(table.sources) :])
        floors = [_never_negative(model, *told) for told in zip_longest(priors, answers)]
        added = {
            name: replace(result, prior=prior, means=own, never_negative=floored)
            for name, result, prior, own, floored in zip(
                names, results, priors, means, floors, strict=True
            )
        }
        self._model = model.with_targets(added)
        found = [self._model.titled(name, r.warning) for name, r in added.items() if r.warning]
        if len(found) > _MOST_WARNINGS:
            more = f"{len(found) - _MOST_WARNINGS} more targets deserve doubt. See held_back_."
            found[_MOST_WARNINGS:] = [more]
        for message in found:
            warnings.warn(message, AdaptationWarning, stacklevel=4)

    def _kept_source(self) -> SourceFit:
        if self._is_paper():
            raise InputError("The published algorithm selects for one target. Fit it for each.")
        return self._source.get()

    def _refuse_sliced_positions(self, given: Inputs, targets: Targets) -> None:
        """Cross-validation slices every argument that is as long as X, and passes a dict whole."""
        if not (self._is_clone and isinstance(targets.y, Mapping) and targets.y) or is_dict(
            targets.x
        ):
            return
        n_rows = given.parts[0].x.shape[0]
        if (
            targets.x is None
            or (targets.x.shape[0] if hasattr(targets.x, "shape") else len(targets.x)) == n_rows
        ):
            raise InputError(
                "y_target gives the positions of rows, but cross-validation or a search may have "
                "taken only some of those rows, since they are as many as X has. Give y_target as "
                "a full column with None or NaN, or name the target: X_target={name: rows}, "
                "y_target={name: labels}."
            )

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._prior_is_spent = any(own.prior is not None for own in self._model.targets.values())

    def _plan(self, shape: DataShape, resources: Resources) -> Plan:
        return plan_emfs(shape, self._recipe(), resources)

    def _may_reduce(self) -> bool:
        return self.basis != "input" and not self._is_paper()

    def _is_paper(self) -> bool:
        return False

    def _recipe(self) -> Recipe:
        return recipe_of(self, self._constants, paper=self._is_paper())


def can_adapt(estimator: Estimator) -> bool:
    """A landmark model never sees a target, and the published algorithm has just one."""
    return isinstance(estimator, EMFSEstimator) and not estimator._is_paper()


def kept_rows(estimator: Estimator) -> Block | None:
    """The encoded sample of the source that the fit kept, if the estimator has one."""
    if not (isinstance(estimator, EMFSEstimator) and estimator._source):
        return None
    return estimator._kept_source().rows


def _never_negative(
    model: FittedModel, mean: np.ndarray | None, answers: Answers | None
) -> list[int]:
    """The source's such outputs, less those that a target's ``mean`` or answers have below 0."""
    told = [*([] if mean is None else [mean]), *(answers.y if answers else [])]
    return [i for i in model.shared.never_negative if all(y[i] >= 0 for y in told)]
