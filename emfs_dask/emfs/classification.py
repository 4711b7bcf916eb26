"""The classifier: the source's model, adapted if the target has shifted, and its confidence."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from emfs_dask.emfs.adaptation import Variant, adapt, source_variants
from emfs_dask.emfs.comparison import Comparison
from emfs_dask.emfs.constants import Constants
from emfs_dask.emfs.maps import assemble
from emfs_dask.emfs.preparation import Preparation
from emfs_dask.emfs.result import Result
from emfs_dask.emfs.source_model import SourceModel
from emfs_dask.emfs.targets import Labels
from emfs_dask.model.ensemble import NEVER, Ensemble, Term
from emfs_dask.solvers.calibration import softening_temperature

_CHECK = "Check the predictions against a few labels before you rely on them."


def adapt_classifier(
    source: SourceModel,
    x: np.ndarray,
    prepared: Preparation,
    constants: Constants,
    known: np.ndarray | None,
    labels: Labels | None,
    teach: bool,
) -> Result:
    """``x`` is the target's scaled rows, and ``known`` its class shares, if the user gave them."""
    comparison, history = Comparison(source, x, prepared, constants), source.members[0].fit.history
    prior = np.zeros(len(source.shares))
    if known is not None:
        prior = np.log(known / source.shares, out=np.full(len(known), NEVER), where=known > 0)
    unadapted = _model(source_variants(comparison, comparison.as_it_is()), prior)
    if len(x) < constants.least_centred_rows:
        too_few = f"The target was not centred, which needs {constants.least_centred_rows} rows."
        return Result(unadapted, history, held_back=too_few if len(x) else None)
    unaligned = source.logits(x)
    if not comparison.has_shifted(unaligned.argmax(axis=1)):
        return Result(unadapted, history)

    found = adapt(comparison, unaligned, known, teach)
    # The confidence keeps as much of its lead over chance as the views of the target agree.
    logits, credit, warning = found.logits + prior, found.agreement, None
    expected = (source.shares if known is None else known) * len(x) >= constants.least_target_rows
    n_lost = int((expected & (comparison.shares_of(logits.argmax(axis=1)) == 0)).sum())
    if comparison.is_foreign(comparison.rescaled(found.shares)(x)):
        credit *= constants.foreign_credit
        warning = f"The target is unlike the source, even once it is aligned. {_CHECK}"
    elif credit < constants.least_agreement[n_lost > 0]:
        lost = f", and {n_lost} class(es) are never predicted" if n_lost else ""
        warning = f"The ways of adapting disagree on {1 - credit:.0%} of the target{lost}. {_CHECK}"
    temperature = softening_temperature(logits[:, prior > NEVER], credit)
    held_back = " ".join(found.held_back) or None
    return Result(_model(found.variants, prior), history, temperature, None, held_back, warning)


def _model(variants: list[Variant], prior: np.ndarray) -> Ensemble:
    """Variants with the same features become one term. ``prior`` is added to the logits."""
    groups: dict[tuple[str, bytes], list[Variant]] = {}
    for variant in variants:
        _, stretch, shift = variant.alignment
        key = variant.member.fit.name, stretch.tobytes() + (shift + 0.0).tobytes()
        groups.setdefault(key, []).append(variant)
    terms, total, named = [], sum(variant.weight for variant in variants), set()
    for group in groups.values():
        (member, (label, stretch, shift), _), weights = group[0], [v.weight for v in group]
        model = member.model
        if any(variant.member is not member for variant in group):
            model = replace(
                model,
                weights=np.average([v.member.model.weights for v in group], 0, weights),
                intercept=np.average([v.member.model.intercept for v in group], 0, weights),
            )
        embedding = model.embedding.aligned(stretch, shift)
        model = replace(model, embedding=embedding, intercept=model.intercept + prior)
        label = label if member.fit.name in named else ""  # each map's first term needs none
        terms.append((member.fit, Term(model, float(sum(weights) / total), label)))
        named.add(member.fit.name)
    return assemble(terms)
