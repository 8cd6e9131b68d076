"""Weight soups of a finished sweep: one more run for each target and seed, averaging others."""

import json
from dataclasses import replace

from algorithms import ALGORITHMS
from benchmark.common.console import warn
from benchmark.store.naming import SOUP, Trial
from benchmark.training.learners import can_join_soup
from selection.criteria import Pool, Settings
from selection.methods import SOUPS
from sweeps.planning import Sweep, build_jobs

# A soup's runs must agree in these, and it is evaluated with them.
_SHARED = ("holdout_fraction", "freeze_bn")


def with_soups(sweep: Sweep) -> Sweep:
    """Return the sweep with a soup job for each target and seed in place of its own jobs."""
    all_rows = sweep.folder.table().pickable
    # The study's earlier sweeps may have had a user's algorithm that can't be imported now.
    known = {*ALGORITHMS, *(job.config.algorithm for job in sweep.jobs)} & set(
        all_rows["algorithm"]
    )
    rows = all_rows[all_rows["algorithm"].isin([*filter(can_join_soup, known)])]
    shared = [
        {x: value for x, value in json.loads(text).items() if x in _SHARED}
        for text in rows["hparams"]
    ]
    rows, runs = rows.loc[[each == shared[0] for each in shared]], []
    for (target, seed), group in rows.groupby(["target", "seed"]):
        if group["run"].nunique() > 1:
            orders = {x.name: x.offered(Pool.of(group), Settings()) for x in SOUPS.values()}
            soups = {name: order for name, order in orders.items() if order}
            trial = Trial(algorithm="ERM", hparams=shared[0], averaging=SOUP, target=target)
            run = replace(sweep.jobs[0].config, **vars(trial), source_digest="", soups=soups)
            pool = all_rows["run"][(all_rows["target"] == target) & (all_rows["seed"] == seed)]
            origin = {
                "soup_pool": json.dumps(sorted(set(pool))),
                "soup_scoring": sweep.plan.scoring_key,
            }
            runs.append(replace(run, seed=int(seed), soup_origin=origin))
    if not runs:
        warn("There are no soups, as no seed has two runs of a backbone with a linear head.")
    jobs, planned = build_jobs(runs, sweep.folder, sweep.dataset)
    plan = replace(sweep.plan, runs=[*sweep.plan.runs, *planned])
    return replace(sweep, plan=plan, jobs=jobs)
