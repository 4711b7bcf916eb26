"""A fit opened up, for the benchmarks that look at single rounds."""

from contextlib import contextmanager

from emfs_dask.emfs.fit import pose_problem, survey_emfs
from emfs_dask.emfs.plan import sample_rows
from emfs_dask.emfs.preparation import prepare
from emfs_dask.emfs.selection import run_round
from emfs_dask.engine.sample import draw_sample
from emfs_dask.estimators.inputs import gather_inputs


@contextmanager
def posed(model, x, y, x_target=None, rounds=1):
    """The problem that ``model.fit`` would solve, and its selection after some rounds."""
    recipe, inputs = model._recipe(), gather_inputs(x, y, x_target, None, use_target=True)
    with model._job(inputs, classify=True) as job:
        rows, census, plan = survey_emfs(job, recipe)
        sample = draw_sample(job.runner, rows, census, sample_rows(rows.n_columns), recipe.seed)
        embedding = prepare(census, sample, recipe).embedding
        problem, selection = pose_problem(job, recipe, rows, census, plan, sample, embedding)
        for _ in range(rounds):
            selection = run_round(problem, selection)
        yield problem, selection
