"""What a fit found, in a size that does not grow with the rows."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from emfs_dask.errors import InputError

Section = dict[str, Any]
"""JSON values and small arrays. The user's text is only ever a value, never a key."""


@dataclass(frozen=True, repr=False)
class Findings:
    """All that the plots and the page show. Get one from `examine` or `load_findings`.

    A section is None or empty where the fit has nothing for it. Classes and sources are numbered
    by their place in ``classes`` and ``sources``. ``storage/README.md`` specifies the sections.
    """

    about: Section
    classes: list[Section]
    sources: list[Section]
    points: Section
    rounds: list[Section] = field(default_factory=list)
    features: Section | None = None
    columns: Section | None = None
    confidence: Section | None = None
    changes: Section | None = None
    score: Section | None = None
    outputs: Section | None = None
    verdict: Section | None = None

    def __repr__(self) -> str:
        return f"<Findings of a fitted {self.about['estimator']}>"

    @property
    def class_names(self) -> list[str]:
        return [entry["name"] for entry in self.classes]

    @property
    def is_regression(self) -> bool:
        return self.outputs is not None

    @property
    def has_target(self) -> bool:
        return bool(self.about["target_rows"])

    @property
    def has_landmarks(self) -> bool:
        return "landmarks" in self.sources[0]

    def need(self, section: str) -> Any:
        """The section, or an error that says what a fit needs in order to have it."""
        if not (content := getattr(self, section)):
            raise InputError(f"There is nothing to plot: that needs {_NEEDS[section]}.")
        return content


_NEEDS = {
    "classes": "a classifier",
    "outputs": "a regressor",
    "rounds": "an EMFS fit",
    "features": "an EMFS fit that selected features",
    "columns": "a target",
    "confidence": "a classifier with a target",
    "changes": "a fit that adapted to a target",
    "score": "a target with labels",
}
