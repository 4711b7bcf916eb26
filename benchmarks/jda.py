"""Joint Distribution Adaptation (Long et al. 2013), as a baseline.

JDA minimises tr(A' X' M X A) + lambda |A|^2 subject to A' X' H X A = I, where X holds both domains'
rows, H centres them, and M is the n x n MMD matrix of the current pseudo-labels. M = E E' for an E
with one column for the domains and one for each class, so X' M X comes from X' E and no n x n
matrix is formed. What remains of an iteration is one m x m eigenproblem and one 1-NN search.
"""

import numpy as np
from scipy import linalg
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize


def jda_steps(source, labels, target, *, n_components=100, penalty=0.1, kernel=False):
    """Endless iterations, each as both domains' embedded rows and the target's predicted labels.

    The first has no pseudo-labels, so it is TCA. ``kernel`` takes the linear-kernel form.
    """
    x = np.vstack([source, target]).astype(np.float64)
    if kernel:
        x = kernel_coordinates(x)
    centred = x - x.mean(axis=0)
    scatter = centred.T @ centred
    top = (len(scatter) - n_components, len(scatter) - 1)
    guessed = None
    while True:
        gaps = x.T @ mmd_factor(labels, len(target), guessed)
        cost = gaps @ gaps.T + penalty * np.eye(len(gaps))
        # The scatter may be singular, so find the largest eigenvalues of the reversed problem.
        _, axes = linalg.eigh(scatter, cost, subset_by_index=top)
        # Unit axes and unit rows give the published accuracies. Axes scaled to A' X' H X A = I
        # do not.
        z = normalize(x @ normalize(axes, axis=0))
        guessed = nearest_labels(z, labels)
        yield z, guessed


def mmd_factor(labels, n_target, guessed):
    """E, such that E E' is the MMD matrix scaled to a Frobenius norm of 1."""

    def contrast(in_source, in_target):
        return np.concatenate([in_source / in_source.sum(), -1.0 * in_target / in_target.sum()])

    whole = contrast(np.ones(len(labels)), np.ones(n_target))
    columns = [np.sqrt(len(np.unique(labels))) * whole]
    if guessed is not None:
        columns += [contrast(labels == c, guessed == c) for c in np.unique(guessed)]
    factor = np.column_stack(columns)
    return factor / np.sqrt(np.linalg.norm(factor.T @ factor))


def kernel_coordinates(x):
    """The rows of K = X X' in an orthonormal basis of their span, which JDA cannot tell from K."""
    energies, axes = linalg.eigh(x.T @ x)
    spanned = energies > 1e-12 * energies[-1]
    return x @ (axes[:, spanned] * np.sqrt(energies[spanned]))


def nearest_labels(rows, labels):
    """1-NN from the first rows, which have these labels, to the rest."""
    source, target = np.split(rows, [len(labels)])
    return KNeighborsClassifier(1, algorithm="brute").fit(source, labels).predict(target)
