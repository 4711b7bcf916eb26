"""Generated clocks, whose samples' true times are known."""

import numpy as np
import pytest
from sensor_data import arrivals

from emfs_dask.model.windows.clock import TrueClock


def true_times(stamps):
    return TrueClock(2, 0.2).all_times(stamps)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("link", "most_samples_off"),
    [
        ({"sizes": (8, 8), "within": 0.001}, 0.01),
        ({"sizes": (1, 12), "delay": 0.01}, 0.1),
        ({"sizes": (1, 12), "delay": 0.01, "stamps_first": True}, 0.1),
        ({"sizes": (8, 8), "delay": 0.02, "loss": 0.1}, 2),
        ({"sizes": (3, 12), "delay": 0.01, "loss": 0.02, "gaps": 3, "within": 0.001}, 3.5),
        ({"sizes": (2, 2), "delay": 0.005, "gaps": 30}, 0.5),
        ({"sizes": (1, 3), "delay": 0.004, "rate": 250}, 0.1),
        ({"sizes": (2, 2), "delay": 0.003, "rate": 250, "radio": 0.015}, 0.1),
        ({"sizes": (5, 5), "delay": 0.002, "rate": 100, "radio": 0.045}, 0.1),
        ({"radio": 0.015}, 0.1),
        ({"jitter": 0.02}, 0.1),
        ({"sizes": (5, 5), "jitter": 0.04}, 0.1),
        ({"sizes": (8, 8), "delay": 0.02, "rate": 50.4, "drift": 0.001, "n": 50_000}, 2),
        ({"tick": 1, "rate": 51.2, "gaps": 3}, 1),
        ({"tick": 1, "rate": 2000, "n": 40_000}, 1),
        ({"tick": 60, "rate": 80, "n": 40_000}, 1),
        ({"tick": 0.01, "rate": 128}, 0.1),
        ({"tick": 0.001, "rate": 800}, 0.1),
    ],
    ids=str,
)
def test_samples_get_the_times_at_which_they_were_taken(seed, link, most_samples_off):
    taken, stamps = arrivals(seed, **link)
    found, period = true_times(stamps), np.median(np.diff(taken))
    assert (np.diff(found) > 0).all()
    assert np.median(np.diff(found)) == pytest.approx(period, rel=0.003)
    assert (np.diff(found) > 0.9).sum() == (np.diff(taken) > 0.9).sum()
    # Nothing shows the delay that all packets share.
    off, stamps_off = (
        np.quantile(np.abs(own - np.median(own)), 0.99) / period
        for own in (found - taken, stamps - taken)
    )
    assert off < min(most_samples_off, stamps_off / 2)
    assert abs(np.median(found - taken)) < 12 * period + 0.01


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("link", "most_off"),
    [
        ({"sizes": (8, 8)}, 1e-4),
        ({"sizes": (8, 8), "delay": 0.005, "within": 0.001}, 1e-4),
        ({"sizes": (3, 12), "delay": 0.01}, 0.025),
        ({"sizes": (5, 5), "delay": 0.002, "rate": 100, "radio": 0.015}, 0.025),
        ({"sizes": (20, 20), "delay": 0.01, "rate": 200}, 0.025),
    ],
    ids=str,
)
def test_the_rate_holds_when_three_packets_in_ten_are_lost(seed, link, most_off):
    taken, stamps = arrivals(seed, loss=0.3, **link)
    period = np.median(np.diff(true_times(stamps)))
    assert period == pytest.approx(np.median(np.diff(taken)), rel=most_off)


@pytest.mark.parametrize("n", [200, 1000, 20_000])
@pytest.mark.parametrize("seed", range(3))
def test_stamps_that_are_true_are_kept(seed, n):
    rng, row = np.random.default_rng(seed), np.arange(n)
    clocks = {
        "jitter": (row + rng.uniform(-0.45, 0.45, n)) / 50,
        "rounded": (row / 400).round(3),
        "taken at random": np.cumsum(rng.exponential(0.02, n)),
        "a fifth lost": row[rng.random(n) > 0.2] / 500,
        "most lost": row[rng.random(n) > 0.6] / 500,
        "every fifth lost": row[row % 5 > 0] / 60,
        "some written twice": np.repeat(row, 1 + (rng.random(n) < 0.1)) / 50,
        "on for one second in four": row[row % 200 < 50] / 50,
        "blinks": row[np.repeat(row % 2 == 0, rng.integers(5, 150, n))[:n]] / 500,
        "two rates": np.cumsum(np.where(row < 0.7 * n, 0.01, 0.1)),
        "restarts": row % 70 / 50,
    }
    for name, stamps in clocks.items():
        np.testing.assert_array_equal(true_times(stamps), stamps, err_msg=name)


def test_bursts_that_hold_a_window_are_no_packets():
    row = np.arange(5000)
    stamps = row // 500 + row % 500 / 10_000
    np.testing.assert_array_equal(TrueClock(0.05, 0.005).all_times(stamps), stamps)


def test_a_row_that_is_out_of_order_has_no_time():
    stamps = np.arange(100) / 50
    stamps[[40, 41]] = stamps[[41, 40]]
    np.testing.assert_array_equal(true_times(stamps), np.where(stamps == 0.8, np.nan, stamps))


@pytest.mark.parametrize("seed", range(10))
def test_any_stamps_give_times_near_them_and_no_warning(seed):
    rng = np.random.default_rng(seed)
    for n in [*range(1, 12), 40, 300]:
        steps = rng.choice(
            [0, 0, 0.001, 0.02, 0.04, -0.01, -0.1, -5, 3], n, p=rng.dirichlet([0.4] * 9)
        )
        stamps = np.cumsum(steps)
        with np.errstate(all="raise"):
            found = true_times(stamps)
        assert np.nanmax(np.abs(found - stamps)) <= 2 * np.ptp(stamps)


def test_a_stretch_that_was_downloaded_twice_counts_once():
    stamps = np.r_[0:3000, 2500:6000] / 50
    found = TrueClock(300, 30).all_times(stamps)
    np.testing.assert_array_equal(np.unique(found[np.isfinite(found)]), np.arange(6000) / 50)
    assert np.isnan(found).sum() == 499
