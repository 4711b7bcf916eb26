"""Growing the trees whose nodes become rules, as in RuleFit (Friedman and Popescu 2008)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

from emfs_dask.model.rules import RuleMap


@dataclass(frozen=True)
class Forest:
    """Extremely randomised trees (Geurts et al. 2006), which are quick to grow and differ much."""

    n_trees: int = 40
    """More trees add candidates, but hardly change which rules are worth selecting."""
    most_leaves: int = 512
    """For each tree. It bounds the map, far above the number of rules that a fit selects."""
    leaf_rows: int = 2
    """A rule for one row can only memorise it."""
    regression_share: float = 1 / 3
    """Of the columns, tried at each split of a regression: Breiman's choice."""
    prior_rows: float = 5.0
    """Added to a rule's variance, so that a few outliers cannot make it look strong."""

    @property
    def most_nodes(self) -> int:
        return self.n_trees * (2 * self.most_leaves - 1)

    def grow(self, x: np.ndarray, y: np.ndarray, weight: np.ndarray, seed: int) -> RuleMap:
        """``y`` is (rows,) class codes, or (rows, outputs) numbers on one scale."""
        settings = {"min_samples_leaf": self.leaf_rows, "max_leaf_nodes": self.most_leaves}
        if y.ndim == 1:
            forest = ExtraTreesClassifier(self.n_trees, random_state=seed, **settings)
        else:
            settings |= {"max_features": self.regression_share}  # type: ignore[dict-item]
            forest = ExtraTreesRegressor(self.n_trees, random_state=seed, **settings)
        forest.fit(x, y[:, 0] if y.shape[1:] == (1,) else y, weight)
        sizes = [tree.tree_.node_count for tree in forest.estimators_]
        parents, columns = np.full(sum(sizes), -1), np.zeros(sum(sizes), dtype=int)
        thresholds, above = np.zeros(sum(sizes)), np.zeros(sum(sizes), dtype=bool)
        for first, estimator in zip(np.cumsum([0, *sizes]), forest.estimators_, strict=False):
            tree = estimator.tree_
            splits = np.flatnonzero(tree.children_left >= 0)
            for children, is_above in ((tree.children_left, False), (tree.children_right, True)):
                nodes = first + children[splits]
                parents[nodes], above[nodes] = first + splits, is_above
                columns[nodes], thresholds[nodes] = tree.feature[splits], tree.threshold[splits]
        rules = RuleMap(x.shape[1], parents, columns, thresholds, above)
        rules.factors = self._factors(rules, x, weight, seed)
        return rules

    def _factors(self, rules: RuleMap, x: np.ndarray, weight: np.ndarray, seed: int) -> np.ndarray:
        """One over each rule's variance, so that narrow rules compete with wide ones.

        It is 0 for a root, and for a rule that holds the same rows as an earlier one. Such rules
        have the same sum of random whole numbers.
        """
        marks = np.random.default_rng(seed).integers(0, 2**38, len(x))
        channels = np.array([weight / weight.sum(dtype=float), marks])
        everything, no_groups = slice(0, rules.n_features), np.zeros(1, dtype=int)
        shares, sums = rules.sums(rules.lift(x), everything, channels, no_groups)
        is_first = np.zeros(rules.n_features, dtype=bool)
        is_first[np.unique(sums, return_index=True)[1]] = True
        variances = shares * (1 - shares) + self.prior_rows / len(x)
        return (is_first & (rules.parents >= 0)) / variances
