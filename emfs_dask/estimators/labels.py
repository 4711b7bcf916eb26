"""Class labels in JSON, and back in the dtype that the user gave."""

from __future__ import annotations

from typing import Any

import numpy as np


def labels_state(labels: np.ndarray) -> dict[str, Any]:
    return {"values": labels.tolist(), "dtype": labels.dtype.str}


def restore_labels(state: dict[str, Any]) -> np.ndarray:
    return np.array(state["values"], dtype=state["dtype"])
