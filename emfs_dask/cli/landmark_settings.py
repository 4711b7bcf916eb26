"""What `emfs landmarks` and `emfs evaluate` share: their input, and the estimator's settings."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from emfs_dask.cli.running import option
from emfs_dask.errors import InputError

if TYPE_CHECKING:
    from emfs_dask import LandmarkClassifier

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
