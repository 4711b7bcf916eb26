"""A finished fit in a few lines, and as JSON values."""

from __future__ import annotations

from typing import Any

from emfs_dask.data.runs import Run
from emfs_dask.estimators.emfs_classifier import EMFSClassifier
from emfs_dask.storage.rows import RowStore


def summarize_fit(
    model: EMFSClassifier,
    run: Run,
    source: RowStore,
    target: RowStore | None,
    accuracy: float | None,
) -> tuple[dict[str, Any], str]:
    fields = {
        "run": str(run.workspace.location),
        "model": str(run.workspace.model),
        "source_rows": source.shape[0],
        "target_rows": target.shape[0] if target else 0,
        "classes": model.classes_.tolist(),
        "scale": model.scale_,
        "mapped_features": model.n_mapped_features_,
        "selected_features": len(model.selected_),
        "rounds": len(model.history_),
        "held_back": model.held_back_,
        "target_accuracy": accuracy,
    }
    lines = [
        f"Selected {len(model.selected_):,} of {model.n_mapped_features_:,} features in "
        f"{len(model.history_)} round(s), from {source.shape[0]:,} source rows."
    ]
    for name, store in {"source": source, "target": target}.items():
        counts = store.info["counts"] if store else {}
        fields[f"{name}_dropped_rows"] = dropped = counts.get("dropped_rows", 0)
        fields[f"{name}_filled_values"] = filled = counts.get("filled_values", 0)
        if dropped or filled:
            lines.append(f"In the {name}: {dropped:,} row(s) dropped, {filled:,} value(s) filled.")
    if model.held_back_:
        lines.append(f"Held back: {model.held_back_}")
    if accuracy is not None:
        lines.append(f"Accuracy on the target's labels, which the fit did not see: {accuracy:.1%}")
    lines.append(f"Model: {run.workspace.model}")
    return fields, "\n".join(lines)
