"""Two domains made from the handwritten digits that scikit-learn bundles."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import ndimage
from sklearn.datasets import load_digits

STORY = (
    "The data are scikit-learn's 8 x 8 digits. Half are the labelled source. The other half were "
    "altered for this demo, as if by another scanner: smeared sideways, faded, lit from one "
    "corner, and noisy."
)


def demo_tables() -> tuple[pd.DataFrame, pd.DataFrame]:
    """The source and the target, each with 64 pixel columns and a column ``digit``."""
    digits = load_digits()
    rng = np.random.default_rng(0)
    source, target = np.array_split(rng.permutation(len(digits.target)), 2)
    smeared = ndimage.convolve1d(digits.images[target], [0.0, 0.0, 0.5, 0.35, 0.15], axis=2)
    glare = np.add.outer(np.linspace(2.5, 0, 8), np.linspace(2.5, 0, 8))
    altered = 0.7 * smeared + glare + rng.normal(scale=1.0, size=smeared.shape)

    def table(images: np.ndarray, rows: np.ndarray) -> pd.DataFrame:
        pixels = pd.DataFrame(images.reshape(len(rows), -1).round(2), columns=digits.feature_names)
        return pixels.assign(digit=digits.target[rows])

    return table(digits.images[source], source), table(altered, target)
