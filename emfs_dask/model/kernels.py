"""Kernels as settings: each can tell the size of its map before any data is read, and build it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from emfs_dask.model.base import ExplicitMap
from emfs_dask.model.fourier import FourierMap, median_distance
from emfs_dask.model.monomials import count_monomials
from emfs_dask.model.polynomial import MonomialMap
from emfs_dask.model.stacked import StackedMap


class MapSize(NamedTuple):
    n_features: int
    lifted_width: int
    parameter_bytes: int


class Kernel(Protocol):
    def size(self, n_inputs: int) -> MapSize: ...

    def build(self, sample: np.ndarray) -> ExplicitMap:
        """The map for rows like these."""


@dataclass(frozen=True)
class PolynomialKernel:
    degree: int
    gamma: float
    coef0: float

    def size(self, n_inputs: int) -> MapSize:
        return MapSize(count_monomials(n_inputs, self.degree), n_inputs + 1, 0)

    def build(self, sample: np.ndarray) -> ExplicitMap:
        return MonomialMap.polynomial(sample.shape[1], self.degree, self.gamma, self.coef0)


@dataclass(frozen=True)
class TaylorKernel:
    degree: int
    sigma: float

    def size(self, n_inputs: int) -> MapSize:
        return MapSize(count_monomials(n_inputs, self.degree), n_inputs + 1, 0)

    def build(self, sample: np.ndarray) -> ExplicitMap:
        return MonomialMap.gaussian(sample.shape[1], self.degree, self.sigma)


@dataclass(frozen=True)
class FourierKernel:
    n_features: int
    sigma: float | None
    """None: 2 sigma^2 is the median squared distance of the sample."""
    seed: int

    def size(self, n_inputs: int) -> MapSize:
        return MapSize(self.n_features, n_inputs, 4 * self.n_features * (n_inputs + 1))

    def build(self, sample: np.ndarray) -> FourierMap:
        sigma = self.sigma or median_distance(sample, np.random.default_rng(self.seed)) / 2**0.5
        rng = np.random.default_rng([self.seed, 1])
        return FourierMap.draw(sample.shape[1], self.n_features, sigma, rng)


@dataclass(frozen=True)
class KernelSum:
    kernels: dict[str, Kernel]

    def size(self, n_inputs: int) -> MapSize:
        sizes = [kernel.size(n_inputs) for kernel in self.kernels.values()]
        return MapSize(*map(sum, zip(*sizes, strict=True)))

    def build(self, sample: np.ndarray) -> ExplicitMap:
        return StackedMap({name: kernel.build(sample) for name, kernel in self.kernels.items()})
