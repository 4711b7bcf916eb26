"""What `random_state` changes, on domains too tall for the driver's sample.

Every tenth raw row of DSA: subjects 1 to 4 are the source, and 5 to 8 the target.
"""

import numpy as np
from dsa_data import raw_rows
from measure import print_table

from emfs_dask import EMFSClassifier

if __name__ == "__main__":
    (xs, ys), (xt, yt) = (
        [array[::10] for array in raw_rows(subjects=subjects)[:2]]
        for subjects in (range(1, 5), range(5, 9))
    )
    models = (EMFSClassifier(random_state=seed).fit(xs, ys, X_target=xt) for seed in range(10))
    scores = 100 * np.array([model.score(xt, yt) for model in models])
    baseline = 100 * EMFSClassifier().fit(xs, ys).score(xt, yt)
    summary = [scores.mean(), scores.std(ddof=1), scores.min(), scores.max(), baseline]
    print_table(["Mean of 10", "Standard deviation", "Lowest", "Highest", "adapt=False"], [summary])
