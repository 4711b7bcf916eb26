"""Leaving out of a recipe the channels that none of a model's features comes from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from emfs_dask.data.windows.recipe import WindowRecipe
from emfs_dask.model.windows.features import feature_names


def needing_only(stored: Mapping[str, Any], features: Sequence[str] | None) -> dict[str, Any]:
    """The stored recipe, with just the channels that these features need.

    Columns without names are told apart by their places, so all of those stay.
    """
    recipe, wanted = WindowRecipe.from_json(stored), set(features or ())
    channels = list(recipe.channels)
    if not wanted or all(map(str.isdecimal, channels)):
        return dict(stored)
    for channel in recipe.channels:
        if f"{channel}_mean" not in wanted:  # or else it is needed, and no names must be listed
            rest = [other for other in channels if other != channel]
            if wanted.issubset(
                feature_names(rest, recipe.samples, recipe.rate, recipe.feature_set)
            ):
                channels = rest
    return {**stored, "channels": channels}
