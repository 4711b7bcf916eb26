"""A fit opened up, for the benchmarks that look at single rounds."""

from contextlib import contextmanager

from emfs_dask.emfs.fit import plan_shape, pose_problem
from emfs_dask.emfs.plan import sample_rows
from emfs_dask.emfs.preparation import prepare
from emfs_dask.emfs.selection import run_round
from emfs_dask.engine.sample import draw_sample, rates_by_domain
from emfs_dask.estimators.inputs import gather_inputs


@contextmanager
def posed(model, x, y, x_target=None, rounds=1):
    """The problem that ``model.fit`` would solve, and its selection after some rounds."""
    recipe = model._recipe()
    with model._job(gather_inputs(x, y, x_target), use_target=True) as (job, _):
        plan = plan_shape(job.shape, recipe, job.resources)
        job, census, _ = job.start(plan)
        rates = rates_by_domain(census, sample_rows(job.shape.n_columns))
        sample = draw_sample(job.runner, job.table, rates, recipe.seed)
        embedding = prepare(census, sample, job.table.schema.encoded_offsets, recipe).embedding
        problem, selection = pose_problem(job, recipe, census, plan, sample, embedding)
        for _ in range(rounds):
            selection = run_round(problem, selection)
        yield problem, selection
