"""Which of a fitted model's targets some rows belong to, by their domain or their file's name."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from emfs_dask.data.cells import listing
from emfs_dask.data.readers import label_text
from emfs_dask.engine.progress import current_progress
from emfs_dask.errors import InputError
from emfs_dask.estimators.base import Estimator
from emfs_dask.model.fitted import FittedModel
from emfs_dask.model.schema import FILLS
from emfs_dask.storage.location import Location

UNNAMED = -1
"""The target of a model that was fitted on a plain X_target."""

_Estimator = TypeVar("_Estimator", bound=Estimator)
_ENDINGS = re.compile(r"(?<=.)(\.[A-Za-z]\w{0,7})?(\.(gz|bz2|xz|zst|zip))?$")


def input_name(path: str) -> str:
    """``data/p12.csv.gz``, ``p12/*.csv`` and ``all.mat::p12`` are all ``p12``."""
    parts = re.split(r"/|::", str(Location.parse(path)))
    plain = [part for part in parts if part.strip(".") and not re.search(r"[*?\[{]", part)]
    return label_text(_ENDINGS.sub("", plain[-1], count=1)) if plain else "target"


def as_typed(path: str) -> str:
    """A path for a message or a printed command, without a URL's credentials."""
    return str(Location.parse(path)) if "://" in path else path


def filling_gaps(model: _Estimator, policy: str | None) -> _Estimator:
    """For rows that were read under ``--missing``, whose gaps are left for the model to fill."""
    return copy.copy(model).set_params(missing=policy) if policy in FILLS else model


def pooled_groups(model: FittedModel) -> dict[str, Any]:
    """The domains and files whose rows went to a target of another name."""
    return dict(model.input_recipe.get("pooled") or [])


class Routing:
    """``default_group`` is the input's name, and ``forced`` is what ``--target-name`` gave."""

    def __init__(self, model: FittedModel, default_group: str, forced: str | None = None) -> None:
        self._model = model
        self._default_group, self._known = default_group, self._model.targets_
        self._forced = None if forced is None else self._model.target_named(forced)
        if forced is not None and self._forced is None:
            has = f" Its targets are {listing(map(label_text, self._known))}."
            has = has if self._model.names_targets else ""
            raise InputError(f"The model has no target {forced!r}.{has} `emfs adapt` adds one.")

    def target_of(self, group: str) -> Any:
        """One of the model's targets, or else the group itself.

        A file's name says nothing unless it is a target's, and nor does an unknown domain if the
        only target has no name. Such rows are the default target's.
        """
        model = self._model
        target = model.target_named(group) if self._forced is None else self._forced
        is_new = model.known_route(group) is None
        if target is None and is_new and (group == self._default_group or not model.names_targets):
            target = model.default
        return group if target is None else target

    def targets_of(self, groups: Iterable[str]) -> dict[str, Any]:
        return {group: self.target_of(group) for group in groups}

    def warn_of_unknown(self, group_sizes: Mapping[str, int]) -> None:
        """Say which rows get a model that was not adapted to them."""
        if self._forced is not None or not self._model.adapts:
            return
        note, own = current_progress().note, self._default_group
        unknown = [group for group in group_sizes if self.target_of(group) not in self._known]
        if not self._known:  # a model without a target is meant for rows like its sources'
            sources = {*map(label_text, self._model.sources), own}
            unknown = [group for group in unknown if group not in sources]
        if unknown:
            n_rows = sum(group_sizes[group] for group in unknown)
            note(
                f"warning: The {n_rows:,} rows of {listing(unknown)} are of no known target, and "
                "get a model that was not adapted to them, which may be far worse. Add them with "
                "`emfs adapt RUN DATA`"
                + (", or name their target with --target-name." if self._known else ".")
            )
        guessed = (
            own in group_sizes and self._model.target_named(own) is None and own not in unknown
        )
        if guessed and len(self._known) > 1:
            note(
                f"warning: Nothing names the target of the rows of {own!r}, so they are taken as "
                f"{self.target_of(own)!r}, which was added last. Name theirs with --target-name, "
                "or add it with `emfs adapt RUN DATA`."
            )


def pools_when_adapting(
    groups: Iterable[str], earlier: Mapping[str, Any], name: Any
) -> dict[str, Any]:
    """The target of each group that does not become a target of its own.

    ``name`` pools all of them. An earlier pool lasts if all its members are here, since a part
    of it must not take the place of the whole.
    """
    groups = dict.fromkeys(groups)
    if name is not None:
        return dict.fromkeys(groups, name)
    broken = {target for group, target in earlier.items() if group not in groups}
    return {g: target for g, target in earlier.items() if g in groups and target not in broken}
