import numpy as np
import pytest
from scipy import signal, stats

from emfs_dask.data.windows.features import axis_pairs, feature_names, window_features
from emfs_dask.data.windows.resampling import oversampling, resample

CHANNELS = ["acc_x", "pulse", "acc_z", "acc_y"]


def named(window, rate=25):
    values = window_features(window[None], axis_pairs(CHANNELS))[0]
    return dict(zip(feature_names(CHANNELS, window.shape[1], rate), values, strict=True))


@pytest.mark.parametrize("samples", [12, 13, 50, 125, 512])
def test_features_match_numpy_and_scipy(samples):
    window = np.random.default_rng(samples).gamma(2, size=(4, samples))
    features, x = named(window), window[1]
    kinds = ["min", "p10", "p25", "median", "p75", "p90", "max"]
    expected = dict(zip(kinds, np.percentile(x, [0, 10, 25, 50, 75, 90, 100]), strict=True))
    expected |= {"mean": x.mean(), "std": x.std(), "skew": stats.skew(x)}
    for kind, value in expected.items():
        assert features[f"pulse_{kind}"] == pytest.approx(value, rel=1e-5), kind
    assert features["acc_y_acc_z_corr"] == pytest.approx(np.corrcoef(window)[3, 2], rel=1e-5)

    hertz, density = signal.periodogram(x, 25, window="hann")
    bands = [name for name in features if name.startswith("pulse_power_")]
    assert len(bands) == 6
    for name in bands:
        low, high = np.array(name[len("pulse_power_") : -2].split("-"), float) + hertz[1] / 2
        power = density[(hertz > low) & (hertz < high)].sum() * hertz[1]
        assert features[name] == pytest.approx(np.log(power), abs=1e-5), name


@pytest.mark.parametrize("value", [0, 0.1, -3e38])
def test_a_constant_channel_has_finite_features_and_no_shape(value):
    features = named(np.full((4, 125), value))
    assert np.isfinite(list(features.values())).all()
    assert features["acc_x_std"] == features["acc_x_skew"] == features["acc_x_acc_y_corr"] == 0


def test_axes_are_paired_by_name_alone():
    names = ["GyroZ", "flex", "box_x", "GyroX", "box_y", "GyroY"]
    assert axis_pairs(names).tolist() == [[3, 5], [5, 0], [3, 0]]


@pytest.mark.parametrize("native", [50, 64, 100, 137.3, 200])
@pytest.mark.parametrize("jitter", [0, 0.1])
def test_downsampling_keeps_low_tones_and_removes_those_that_would_alias(native, jitter):
    ticks = np.arange(20 * native)
    time = (ticks + np.random.default_rng(0).uniform(-jitter, jitter, len(ticks))) / native
    tones = np.sin(2 * np.pi * time[:, None] * [2, 17, 22])
    samples = range(50, 400)
    result = resample(time, tones, samples, 25, oversampling(1 / native, 25))
    assert result[:, 0] == pytest.approx(np.sin(2 * np.pi * 2 * np.array(samples) / 25), abs=0.015)
    leak = 0.02 if jitter else 0.002  # plain decimation would let all their power through
    assert (result[:, 1:].var(axis=0) < leak * tones[:, 1:].var(axis=0)).all()


def test_readings_at_the_rate_come_back_exactly_even_with_times_since_1970():
    x = np.random.default_rng(0).normal(size=(100, 2)).astype(np.float32)
    time = 1.7e9 + np.arange(100) / 30
    assert np.array_equal(resample(time - time[0], x, range(100), 30, 1), x)
