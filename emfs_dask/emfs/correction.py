"""Weighing some models of a target by its labelled rows, and correcting what they still miss.

The correction is linear in the maps' selected features, so the result is one more set of variants.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from emfs_dask.emfs.comparison import Alignment
from emfs_dask.emfs.constants import Constants
from emfs_dask.emfs.gram import GramSums
from emfs_dask.emfs.maps import MapFit
from emfs_dask.emfs.variants import Variant, mapped, mean_logits, plain_member
from emfs_dask.model.polynomial import MonomialMap
from emfs_dask.solvers.blas import factorising
from emfs_dask.solvers.residual_process import average_processes

_TYPICAL_ROWS = 500


@dataclass(frozen=True)
class Basis:
    """One map's features, less their mean in the target, in which a correction is sought.

    Attributes
    ----------
    answered : (labelled rows, K)
    typical : (rows, K), which give the features' usual size
    """

    fit: MapFit
    alignment: Alignment
    means: np.ndarray
    answered: np.ndarray
    typical: np.ndarray

    @cached_property
    def even(self) -> np.ndarray:
        """(K, labelled rows): each row's weights, if every feature is as free to change."""
        return self.answered.T / (np.square(self.typical).sum(axis=1).mean() + 1e-30)

    @cached_property
    def uncertain(self) -> np.ndarray:
        """The same, if a weight is as free as the source left it: by its ridge's posterior."""
        system = self.fit.sums.gram + np.diag(self.fit.penalties)
        with factorising(len(system)):
            lower = linalg.cholesky(system, lower=True, check_finite=False)
            size = np.square(linalg.solve_triangular(lower, self.typical.T)).sum(axis=0).mean()
            return linalg.cho_solve((lower, True), self.answered.T) / (size + 1e-30)


class Corrected(NamedTuple):
    variants: list[Variant]
    left_out: np.ndarray
    """(labelled rows, outputs): each row's estimates, if its own label is not used."""


@dataclass(frozen=True)
class Corrector:
    """Fits a target's labelled rows.

    Attributes
    ----------
    target, source : scaled rows
    rows, labels : the positions of the labelled rows in ``target``, and their (rows, outputs) Y
    noise : a row's squared error, summed over the outputs, on held-out source rows
    """

    target: np.ndarray
    source: np.ndarray
    rows: np.ndarray
    labels: np.ndarray
    noise: float
    constants: Constants

    @cached_property
    def typical(self) -> np.ndarray:
        """Enough of the target's rows for means and sizes."""
        return self.target[np.random.default_rng(0).permutation(len(self.target))[:_TYPICAL_ROWS]]

    def bases(self, fits: Sequence[tuple[MapFit, Alignment]]) -> list[Basis]:
        """Those of the maps, and of the first one's linear terms, which a kernel seldom selects."""
        fit, alignment = fits[0]
        if fit.name == "kernel" and all(own.name != "linear" for own, _ in fits):
            fits = [*fits, (_linear_terms(fit), alignment)]
        # A target of a few rows cannot tell how far rows usually lie apart.
        n_lent = max(0, self.constants.least_target_rows - len(self.target))
        lent = self.source[np.linspace(0, len(self.source) - 1, n_lent).astype(int)]
        found = []
        for fit, alignment in fits:
            typical = fit.features(np.vstack([alignment(self.typical), lent]))
            means = typical.mean(axis=0)
            answered = fit.features(alignment(self.target[self.rows])) - means
            found.append(Basis(fit, alignment, means, answered, typical - means))
        return found

    def correct(self, models: Sequence[list[Variant]], bases: Sequence[Basis]) -> Corrected:
        """The ``models`` estimate the labels. The first is the fit's choice without any."""
        constants, labels = self.constants, self.labels
        # 1. Each model may be right, or right only in part: shrunk towards its mean.
        means = np.array([mean_logits(model, self.typical).mean(axis=0) for model in models])
        own = np.array([mean_logits(model, self.target[self.rows]) for model in models])
        slopes = np.array(constants.kept_shares)
        estimates = means[:, None, None] + slopes[:, None, None] * (own - means[:, None])[:, None]
        odds = constants.usual_odds * np.add.outer(np.arange(len(models)) == 0, 1.0 * (slopes == 1))

        # 2. The correction lies in one map, where the source is unsure, or evenly in all maps.
        # Each kind may also move the target's intercept.
        kinds = [{i: b.uncertain} for i, b in enumerate(bases) if len(b.fit.penalties)]
        kinds.append({i: basis.even / len(bases) for i, basis in enumerate(bases)})
        kernels: list[Any] = [
            constants.intercept_share + sum(bases[i].answered @ w for i, w in kind.items())
            for kind in kinds
        ]
        residuals = labels - estimates.reshape(-1, *labels.shape)
        found = average_processes(residuals, odds.ravel(), kernels, self._variances())

        # 3. Variants are averaged, so the sum of the models and the correction is scaled to a mean.
        shares = found.shares.reshape(odds.shape)
        kept = (shares @ slopes) * (shares.sum(axis=1) > constants.least_weight)
        intercept = (shares.sum(axis=1) - kept) @ means
        intercept += constants.intercept_share * found.duals.sum(axis=(0, 1))
        variants = [
            variant._replace(weight=share * variant.weight / sum(v.weight for v in model))
            for model, share in zip(models, kept, strict=True)
            for variant in (model if share else [])
        ]
        for i, basis in enumerate(bases):
            weights: Any = sum(k[i] @ d for k, d in zip(kinds, found.duals, strict=True) if i in k)
            member = plain_member(basis.fit, weights, -basis.means @ weights)
            variants.append(Variant(member, basis.alignment, 1.0))
        total = sum(variant.weight for variant in variants)
        scaled = mapped(variants, total * np.eye(len(intercept)), intercept)
        return Corrected(scaled, labels - found.left_out)

    def _variances(self) -> np.ndarray:
        """Labels are rarely less noisy than the source's, and may need no correction at all."""
        constants, noise = self.constants, self.noise + self.constants.least_error
        return np.array(
            [
                (size, noise * multiple, constants.usual_odds * ((size == 0) + (multiple == 1)))
                for size in constants.correction_sizes
                for multiple in constants.noise_multiples
            ]
        )


def _linear_terms(fit: MapFit) -> MapFit:
    """Of the kernel's own inputs. The source has not fitted them, so they have no sums."""
    embedding = fit.model.embedding
    width = embedding.n_coordinates + (embedding.radius is not None)
    model = replace(fit.model, map=MonomialMap(width, [0, 1], 0.0), indices=np.arange(1, width + 1))
    return MapFit("linear", model, GramSums.empty(0), np.zeros(0), [])
