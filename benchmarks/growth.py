"""Time, memory and accuracy as the rows grow, beside skada's CORAL, TCA and optimal transport.

DSA's raw rows: subjects 1 to 4 are the source and 5 to 8 the target. A trial fits on a random
sample of each and predicts up to 5,000 of the target's rows, in a process of its own, which is
ended when it passes either cap. A method that stopped is not tried on more rows.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
from measure import megabytes, peak_memory, print_table, timed

# A trial's process imports this file, so the libraries load inside the functions that use them.
OURS = "EMFS"
ADAPTERS = {
    "CORAL": ("CORALAdapter", {}),
    "TCA": ("TransferComponentAnalysisAdapter", {}),
    # With the default of 100,000 iterations, the solver gives up before the optimum.
    "Optimal transport": ("OTMappingAdapter", {"max_iter": 10**9}),
}
METHODS = (OURS, *ADAPTERS)
SIZES = (1_000, 2_000, 5_000, 15_000, 50_000, 150_000, 500_000)
PREDICTED_ROWS = 5_000
PICTURE = Path(__file__).parents[1] / "docs" / "images" / "growth.png"


@dataclass(frozen=True)
class Trial:
    seconds: float
    memory: int
    accuracy: float = np.nan
    stopped: str | None = None
    """The cap that it passed: "time" or "memory"."""


def predictor(method):
    """A function from the source, its labels and the target to the first target rows' labels."""
    if method == OURS:
        from emfs_dask import EMFSClassifier

        def ours(source, labels, target):
            model = EMFSClassifier().fit(source, labels, X_target=target)
            return model.predict(target[:PREDICTED_ROWS])

        return ours

    import skada
    from jda import nearest_labels
    from sklearn.preprocessing import StandardScaler

    def theirs(source, labels, target):
        name, settings = ADAPTERS[method]
        x = StandardScaler().fit_transform(np.vstack([source, target]))
        domain = np.repeat([1, -1], [len(source), len(target)])
        rows = getattr(skada, name)(**settings).fit_transform(x, sample_domain=domain)
        return nearest_labels(rows[: len(source) + PREDICTED_ROWS], labels)

    return theirs


def work(method, path, pipe):
    predict = predictor(method)
    with np.load(path) as file:
        source, labels, target, truth = file.values()
    pipe.send("ready")
    try:
        found, seconds = timed(predict, source, labels, target)
    except MemoryError:
        pipe.send(Trial(np.nan, peak_memory(), stopped="memory"))
    else:
        pipe.send(Trial(seconds, peak_memory(), 100 * np.mean(found == truth[:PREDICTED_ROWS])))


def run_trial(method, path, most_seconds, most_bytes):
    context = multiprocessing.get_context("spawn")
    pipe, far_end = context.Pipe(duplex=False)
    process = context.Process(target=work, args=(method, path, far_end))
    process.start()
    far_end.close()
    try:
        pipe.recv()
        watched, start, peak = psutil.Process(process.pid), time.perf_counter(), 0
        while not pipe.poll(0.05):
            seconds, peak = time.perf_counter() - start, max(peak, watched.memory_info().rss)
            if peak > most_bytes or seconds > most_seconds:
                return Trial(seconds, peak, stopped="memory" if peak > most_bytes else "time")
        trial = pipe.recv()
    except EOFError:
        sys.exit(f"{method} failed before it reached a cap.")
    finally:
        process.kill()
        process.join()
    if trial.memory > most_bytes:  # a peak between two looks
        return Trial(trial.seconds, trial.memory, stopped="memory")
    return trial


def measure(methods, sizes, most_seconds, most_bytes):
    """For each method, its trials by size. A smaller sample is part of every larger one."""
    from dsa_data import raw_rows

    domains = [raw_rows(subjects=subjects)[:2] for subjects in (range(1, 5), range(5, 9))]
    n_rows = len(domains[0][0])
    if sizes[-1] > n_rows:
        sys.exit(f"A domain has only {n_rows:,} rows.")
    order = np.random.default_rng(0).permutation(n_rows)
    results = {method: {} for method in methods}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.npz"
        for size in sizes:
            np.savez(path, *(array[order[:size]] for domain in domains for array in domain))
            for method, trials in results.items():
                if not any(trial.stopped for trial in trials.values()):
                    trials[size] = run_trial(method, path, most_seconds, most_bytes)
                    print(method, size, trials[size], file=sys.stderr)
    return results


def print_results(results, sizes):
    def cell(trial):
        if trial is None:
            return ""
        if trial.stopped:
            return f"stopped: {trial.stopped}"
        return f"{trial.seconds:.1f} s, {megabytes(trial.memory)}, {trial.accuracy:.1f}%"

    rows = [[f"{size:,}", *(cell(t.get(size)) for t in results.values())] for size in sizes]
    print_table(["Rows a domain", *results], rows)


def draw(results, sizes, most_seconds, most_bytes, path):
    """A method's line ends in a cross on the cap that stopped it."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4), layout="constrained")
    clock, memory, accuracy = figure.subplots(1, 3, sharex=True)
    caps = {"time": (clock, most_seconds), "memory": (memory, most_bytes / 1e9)}
    for method, trials in results.items():
        colour, label = f"C{METHODS.index(method)}", method
        done = {size: trial for size, trial in trials.items() if not trial.stopped}
        curves = {
            clock: [trial.seconds for trial in done.values()],
            memory: [trial.memory / 1e9 for trial in done.values()],
            accuracy: [trial.accuracy for trial in done.values()],
        }
        last = max(trials)
        if reason := trials[last].stopped:
            axes, cap = caps[reason]
            axes.plot([*done, last][-2:], [*curves[axes], cap][-2:], ":", color=colour)
            axes.plot(last, cap, "X", color=colour, markersize=11)
            label += f": out of {reason} at {last:,}"
        for axes, values in curves.items():
            axes.plot(list(done), values, "o-", color=colour, markersize=4, label=label)
    for axes, cap in caps.values():
        axes.axhline(cap, color="grey", linestyle="--", linewidth=1, zorder=0)
        axes.set(yscale="log", ymargin=0.1)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
    memory.set_yticks([most_bytes / 1e9 / 2**halvings for halvings in range(5)])
    clock.set_title(f"Seconds (cap {most_seconds:g})")
    memory.set_title(f"Peak memory, GB (cap {most_bytes / 1e9:g})")
    accuracy.set_title("Accuracy on the target, %")
    for axes in figure.axes:
        axes.set(xscale="log", xlabel="Rows a domain")
        axes.set_xticks(sizes, [f"{size / 1000:g}k" for size in sizes])
        axes.set_xticks([], minor=True)
    handles, labels = accuracy.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES, help="rows a domain")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seconds", type=float, default=120, help="the cap on a trial's time")
    parser.add_argument("--gigabytes", type=float, default=4, help="the cap on resident memory")
    parser.add_argument("--picture", type=Path, default=PICTURE)
    options = parser.parse_args()
    sizes, caps = sorted(set(options.sizes)), (options.seconds, options.gigabytes * 1e9)
    results = measure(options.methods, sizes, *caps)
    print_results(results, sizes)
    draw(results, sizes, *caps, options.picture)
