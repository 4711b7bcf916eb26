"""The filters against sums over every path, and bouts and events against counts by hand."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from emfs_dask.checking.events import Bouts, EventScore
from emfs_dask.checking.smoothing import Labelled, gather_sequences, validate_smoothing
from emfs_dask.estimators.sequences import Runs, decoding
from emfs_dask.model.schema import Outputs
from emfs_dask.model.smoothing import MarkovChain, RunningMean, Series


def chain(rng, strength=0.75, boost=0.25, weights=(1, 3, 0.5)):
    counts = rng.integers(0, 9, (3, 3)) + 40 * np.eye(3)
    return MarkovChain.of(counts, rng.integers(5, 90, 3), np.array(weights), strength, boost)


def over_all_paths(hmm, probabilities):
    marginals, likelihoods = np.zeros(probabilities.shape), probabilities * hmm.to_likelihood
    rows = np.arange(len(probabilities))
    for path in map(np.array, product(range(3), repeat=len(rows))):
        steps = hmm.transitions[path[:-1], path[1:]].prod()
        marginals[rows, path] += hmm.priors[path[0]] * steps * likelihoods[rows, path].prod()
    marginals *= hmm.class_weight
    return marginals / marginals.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("seed", range(3))
def test_the_chain_gives_the_marginals_over_all_paths(seed):
    rng = np.random.default_rng(seed)
    hmm, values = chain(rng), rng.dirichlet(np.ones(3), 5)
    rows = Series(values, np.zeros(5))
    np.testing.assert_allclose(hmm.decode(rows), over_all_paths(hmm, values))
    causal = [over_all_paths(hmm, values[:end])[-1] for end in range(1, 6)]
    np.testing.assert_allclose(hmm.decode(rows, causal=True), causal)


def test_the_running_mean_weighs_each_row_by_its_distance():
    values, decay = np.random.default_rng(0).normal(size=(9, 2)), np.array([0.6, 0.0])
    weights = decay[:, None, None] ** np.abs(np.arange(9)[:, None] - np.arange(9))
    for causal, own in {False: weights, True: np.tril(weights)}.items():
        found = RunningMean(decay).decode(Series(values, np.zeros(9)), causal=causal)
        np.testing.assert_allclose(found, np.einsum("kij,jk->ik", own, values) / own.sum(axis=2).T)


@pytest.mark.parametrize("causal", [False, True])
def test_pieces_interleaving_and_gaps_change_nothing(causal):
    rng = np.random.default_rng(0)
    hmm, values, runs = chain(rng), rng.dirichlet(np.ones(3), 200), rng.integers(0, 3, 200)
    values[[50, 120]], expected = np.nan, np.full((200, 3), np.nan)
    for run in range(3):
        own = np.flatnonzero(runs == run)
        for part in np.split(own, np.flatnonzero(np.isin(own, [50, 120]))):
            part = np.setdiff1d(part, [50, 120])
            expected[part] = hmm.decode(Series(values[part], 0 * part), causal=causal)
    pieces = np.split(np.arange(200), [0, 1, 37, 37, 121])
    given = ({"values": values[own], "runs": runs[own]} for own in pieces)
    with decoding(hmm, given, causal=causal) as decoded:
        found, is_last, _ = zip(*decoded, strict=True)
    np.testing.assert_allclose(np.vstack(found), expected)
    assert np.concatenate(is_last).tolist() == (~pd.Series(runs).duplicated("last")).tolist()


def test_a_run_ends_at_a_gap_and_at_a_step_back():
    runs, first = Runs.of_windows({"step": 2, "rate": 20}), np.array([7, 8, 7, 7])
    assert runs(first, np.array([0.0, 0, 2, 4.3])).tolist() == [0, 2, 0, 1]
    assert runs(np.array([8, 7, 7]), np.array([2, 6.3, 0])).tolist() == [2, 1, 3]


def test_transitions_are_counted_across_pieces_and_the_sample_is_bounded():
    rng, n = np.random.default_rng(0), 20_000
    rows = Labelled(np.arange(n), *rng.integers(0, 3, (2, n)), np.zeros(n), np.zeros(n))
    expected = np.zeros((3, 3))
    for own in (rows.y[rows.recording == key] for key in range(3)):
        np.add.at(expected, (own[:-1], own[1:]), 1)
    whole, cut = (
        gather_sequences(map(rows.take, np.array_split(np.arange(n), k)), 3, 10) for k in (1, 7)
    )
    np.testing.assert_array_equal(cut.counts, expected)
    np.testing.assert_array_equal(cut.rows.place, whole.rows.place)
    assert len(cut.rows.y) == 6000


def test_bouts_meet_halfway_through_an_overlap():
    start = np.array([0.0, 1, 2, 3, 10, 11])
    rows = pd.DataFrame({"run": [0, 0, 0, 0, 1, 1], "code": [0, 0, 1, 1, 1, 1], "n": 1})
    rows = rows.assign(start=start, end=start + 2, is_last=[False] * 3 + [True, False, True])
    bouts = Bouts(["n"])
    found = pd.concat([bouts.add(rows[own]) for own in (slice(1), slice(1, 3), slice(3, 6))])
    spans = found[["start", "end", "code", "n"]].to_numpy().tolist()
    assert spans == [[0, 2.5, 0, 2], [2.5, 5, 1, 2], [10, 13, 1, 2]]


@pytest.mark.parametrize("cuts", [[], [1, 4, 5, 9]])
def test_events_are_found_missed_or_false(cuts):
    labels = np.array([0, 0, 1, 1, 0, 0, -1, -1, 0, 1, 1, 1])
    guesses = np.array([0, 0, 0, 1, 0, 1, 0, 1, 0, 0, 0, 1])
    runs, score = np.array([0] * 11 + [1]), EventScore()
    for own in np.split(np.arange(12), cuts):
        score.add(runs[own], own >= 10, labels[own], guesses[own])
    found = score.result(["walk", "freeze"])
    assert found["by_class"] == [
        {"label": "walk", "found": 3, "missed": 0, "false_alarms": 0},
        {"label": "freeze", "found": 2, "missed": 1, "false_alarms": 1},
    ]
    assert (found["true_changes"], found["predicted_changes"]) == (3, 4)


@pytest.mark.parametrize("seed", range(40))
def test_validation_takes_any_small_or_degenerate_source(seed):
    rng = np.random.default_rng(seed)
    n, length = rng.choice([5, 33, 41, 70, 150]), rng.choice([2, 9, 40])
    y = np.repeat(rng.choice(3, n, p=rng.dirichlet(np.ones(3))), length)[:n]
    ids = [np.sort(rng.integers(0, rng.choice([1, 2, 7]), n)) for _ in range(3)]
    x = (y[:, None] + rng.normal(size=(n, 2))) * rng.choice([0, 1, 1e30], 2)
    n_classes, weights = [(3, None), (3, np.array([0, 1, 5.0])), (None, None)][seed % 3]
    rows = Labelled(np.arange(n), y if n_classes else y[:, None] * 1.0, *ids)
    sample = gather_sequences([rows], n_classes, 2)
    found = validate_smoothing(sample, x, weights, centre=bool(seed % 2))
    outputs = Outputs(3, np.arange(3)) if n_classes else Outputs(1)
    values = Series(rng.dirichlet(np.ones(outputs.count), n), np.zeros(n))
    np.testing.assert_allclose(found.filter(outputs, causal=False).decode(values).sum(axis=1), 1)
