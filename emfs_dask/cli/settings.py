"""The estimators' settings as options. Those left out keep the estimator's defaults."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from emfs_dask.cli.options import option
from emfs_dask.errors import InputError

if TYPE_CHECKING:
    from emfs_dask import LandmarkClassifier
    from emfs_dask.estimators.adapting import EMFSEstimator


TargetLabelOption = Annotated[
    str | None, option("COLUMN", "The target's labels, if not where the source has them.")
]

ClassWeightOption = Annotated[
    list[str] | None,
    option("balanced|CLASS=WEIGHT", "Find rare classes more often. Repeat it for each class."),
]


@dataclass(frozen=True)
class KnownOfTarget:
    """It belongs to the targets of the command that is given it, and to no later one."""

    target_shares: Annotated[
        list[str] | None, option("CLASS=SHARE", "A class's share of the target. Repeat it.")
    ] = None
    target_mean: Annotated[
        list[float] | None,
        option("NUMBER", "The mean of the target's labels, in a regression. One for each output."),
    ] = None

    def parameters(self) -> dict[str, Any]:
        """Those that were given, as the estimators name them."""
        means = self.target_mean
        given: dict[str, Any] = {"target_mean": means if means[1:] else means[0]} if means else {}
        if self.target_shares:
            pairs = [pair.rpartition("=") for pair in self.target_shares]
            if not all(sign for _, sign, _ in pairs):
                raise InputError("--target-shares takes CLASS=SHARE, such as walking=0.8.")
            given["target_shares"] = {label: _number(share) for label, _, share in pairs}
        return given


@dataclass(frozen=True)
class EMFSSettings(KnownOfTarget):
    paper: Annotated[bool, typer.Option("--paper", help="The algorithm as published.")] = False
    no_adapt: Annotated[
        bool, typer.Option("--no-adapt", help="The baseline: do not learn from the target.")
    ] = False
    kernel: Annotated[
        str | None,
        option("auto|poly|rules|gaussian|fourier", "The kernel, or several with commas."),
    ] = None
    degree: Annotated[int | None, option("D", "The map's degree; 2 by default.")] = None
    basis: Annotated[
        str | None, option("pca|input", "Map the principal axes, or your own columns.")
    ] = None
    scale: Annotated[
        str | None, option("auto|none|standard|range|clipped", "How the columns are scaled.")
    ] = None
    features_per_round: Annotated[int | None, option("B", "200 by default.")] = None
    max_rounds: Annotated[int | None, option("T", "8 by default.")] = None
    regularization: Annotated[str | None, option("GAMMA", "A positive number, or auto.")] = None
    scoring: Annotated[
        str | None,
        option(
            "auto|exact|shortlist",
            "auto takes few passes over the rows; exact scores them in every round.",
        ),
    ] = None
    class_weight: ClassWeightOption = None
    random_state: Annotated[int | None, option("SEED", "0 by default.")] = None

    def estimator(self, max_store: int | str = 0, *, regression: bool) -> EMFSEstimator:
        """An estimator whose settings have been checked."""
        from emfs_dask import EMFSClassifier, EMFSRegressor
        from emfs_dask.workflows.planning import check_settings, check_task

        if self.paper and regression:
            raise InputError("--paper does not apply to a regression.")
        if self.class_weight and regression:
            raise InputError("--class-weight does not apply to a regression.")
        check_task(known := self.parameters(), regression=regression)
        same = (
            "degree",
            "basis",
            "scale",
            "features_per_round",
            "max_rounds",
            "scoring",
            "random_state",
        )
        params: dict[str, Any] = {name: getattr(self, name) for name in same}
        if self.kernel is not None:
            params["kernel"] = self.kernel.split(",") if "," in self.kernel else self.kernel
        if self.regularization is not None:
            auto = self.regularization == "auto"
            params["regularization"] = "auto" if auto else _number(self.regularization)
        params |= {"adapt": not self.no_adapt, "max_store": max_store, **known}
        params["class_weight"] = _class_weight(self.class_weight)
        classifier = EMFSClassifier.paper if self.paper else EMFSClassifier
        make = EMFSRegressor if regression else classifier
        model = make(**{name: value for name, value in params.items() if value is not None})
        check_settings(model)
        return model


def _class_weight(given: list[str] | None) -> dict[str, float] | str | None:
    if not given or list(given) == ["balanced"]:
        return "balanced" if given else None
    pairs = [pair.rpartition("=") for pair in given]
    if not all(sign for _, sign, _ in pairs):
        raise InputError("--class-weight takes balanced, or CLASS=WEIGHT, such as fall=10.")
    return {label: _number(weight) for label, _, weight in pairs}


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{text!r} is not a number.") from None


DataArgument = Annotated[
    str, typer.Argument(help="Labelled rows of several domains, or with --length their recordings.")
]


@dataclass(frozen=True)
class LandmarkSettings:
    paper: Annotated[bool, typer.Option("--paper", help="The method as published.")] = False
    head: Annotated[str | None, option("ridge|svm|knn", "What is trained on the landmarks.")] = None
    keep_share: Annotated[
        str | None, option("SHARE", "The share of rows that become landmarks, or auto.")
    ] = None
    no_consensus: Annotated[
        bool, typer.Option("--no-consensus", help="Keep rows that the other sources contradict.")
    ] = False
    n_components: Annotated[int | None, option("H", "Fourier features; 2,048 by default.")] = None
    sigma: Annotated[str | None, option("SIGMA", "Their bandwidth, or median, or auto.")] = None
    scale: Annotated[
        str | None, option("auto|none|standard|range", "How the columns are scaled.")
    ] = None
    regularization: Annotated[str | None, option("PENALTY", "A positive number, or auto.")] = None
    class_weight: ClassWeightOption = None
    random_state: Annotated[int | None, option("SEED", "0 by default.")] = None

    def estimator(self, max_store: int | str = 0, *, regression: bool) -> LandmarkClassifier:
        """A classifier whose settings have been checked."""
        from emfs_dask import LandmarkClassifier
        from emfs_dask.workflows.planning import check_settings

        if regression:
            raise InputError(
                "Landmarks only classify. For a regression, use `emfs fit` or "
                "`emfs evaluate --method emfs`."
            )
        params: dict[str, Any] = {
            "head": self.head,
            "keep": _number_or_word(self.keep_share),
            "consensus": False if self.no_consensus else None,
            "n_components": self.n_components,
            "sigma": _number_or_word(self.sigma),
            "scale": self.scale,
            "regularization": _number_or_word(self.regularization),
            "random_state": self.random_state,
            "class_weight": _class_weight(self.class_weight),
            "max_store": max_store,
        }
        make = LandmarkClassifier.paper if self.paper else LandmarkClassifier
        model = make(**{name: value for name, value in params.items() if value is not None})
        check_settings(model)
        return model


def _number_or_word(text: str | None) -> float | str | None:
    with suppress(TypeError, ValueError):
        return float(text)  # type: ignore[arg-type]
    return text
