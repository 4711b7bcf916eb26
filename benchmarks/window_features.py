"""What each kind of window feature adds on DSA, leaving one subject out.

The classifier is scikit-learn's: z-scores, 2,048 random Fourier features and ridge regression.
Usage: EMFS_DATA=... python benchmarks/window_features.py
"""

from dsa_data import window_features
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import LeaveOneGroupOut, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

RHYTHM = ("_roughness", "_slope_skew", "_period", "_entropy")
LEFT_OUT = {
    "All features": (),
    "No rhythm": RHYTHM,
    "None that ignore orientation": ("_xyz_",),
    "Neither: set 1": (*RHYTHM, "_xyz_"),
}


def accuracy(x, activity, subject):
    # Two rows of z-scores lie a squared distance of twice the columns apart, on average.
    fourier = RBFSampler(gamma=1 / (4 * x.shape[1]), n_components=2048, random_state=0)
    model = make_pipeline(StandardScaler(), fourier, RidgeClassifier())
    return 100 * cross_val_score(model, x, activity, groups=subject, cv=LeaveOneGroupOut()).mean()


def main():
    x, activity, subject, names = window_features()
    print("| Features | Columns | Accuracy, % |\n|---|---|---|")
    for title, kinds in LEFT_OUT.items():
        kept = [not any(kind in name for kind in kinds) for name in names]
        score = accuracy(x[:, kept], activity, subject)
        print(f"| {title} | {sum(kept)} | {score:.1f} |", flush=True)


if __name__ == "__main__":
    main()
