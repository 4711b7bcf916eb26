"""From an EMFS estimator's parameters to the checked `Recipe` of its fit."""

from __future__ import annotations

from typing import Any

from emfs_dask.emfs.recipe import Constants, Recipe
from emfs_dask.errors import InputError
from emfs_dask.estimators import settings
from emfs_dask.estimators.maps import MOST_DEGREE, MapTransformer
from emfs_dask.model.base import Kernel, KernelSum
from emfs_dask.model.fourier import FourierKernel
from emfs_dask.model.polynomial import PolynomialKernel, TaylorKernel

_FOURIER_FEATURES = 8192


def recipe_of(model: Any, constants: Constants, *, paper: bool) -> Recipe:
    seed = settings.seed_from(model.random_state)
    regularization = settings.positive_or("auto", "regularization", model.regularization)
    scale = settings.one_of("scale", model.scale, ["auto", "none", "standard", "range", "clipped"])
    settings.one_of("adapt", model.adapt, [True, False])
    is_auto = isinstance(model.kernel, str) and model.kernel == "auto"
    kernel, rules = _kernel(
        ["poly", *["rules"] * (not paper)] if is_auto else model.kernel,
        model.degree,
        1.0 if paper else constants.coef0,
        seed,
    )
    if paper and rules:
        raise InputError('The published algorithm has no kernel="rules".')
    scoring = settings.one_of("scoring", model.scoring, ["auto", "exact", "shortlist"])
    return Recipe(
        paper=paper,
        kernel=kernel,
        scale=scale,
        basis=settings.one_of("basis", model.basis, ["pca", "input"]),
        features_per_round=settings.whole_number("features_per_round", model.features_per_round),
        max_rounds=settings.whole_number("max_rounds", model.max_rounds),
        regularization=regularization or (1.0 if paper else None),
        seed=seed,
        shortlist=scoring == "shortlist",
        few_passes=scoring != "exact" and not paper,
        rules=rules,
        auto=is_auto,
        constants=constants,
    )


def _kernel(given: Any, degree: Any, coef0: float, seed: int) -> tuple[Kernel | None, bool]:
    """The sum of the given kernels, and whether rules are among them."""
    degree = settings.whole_number("degree", degree, MOST_DEGREE)
    named: dict[str, Kernel] = {
        "poly": PolynomialKernel(degree, 1.0, coef0),
        "gaussian": TaylorKernel(degree, 1.0),
        "fourier": FourierKernel(_FOURIER_FEATURES, None, seed),
    }
    kernels: dict[str, Kernel] = {}
    items = given if isinstance(given, list | tuple) else [given]
    if not items:
        raise InputError("kernel is an empty list.")
    choices = [*named, "rules", *["auto"] * (items is not given)]
    for item in items:
        is_map = isinstance(item, MapTransformer)
        if is_map or settings.one_of("kernel", item, choices) != "rules":
            kernel = item._kernel() if is_map else named[item]
            name = kernel.name
            kernels[f"{name}{len(kernels)}" if name in kernels else name] = kernel
    total = KernelSum(kernels) if len(kernels) > 1 else next(iter(kernels.values()), None)
    return total, "rules" in items
