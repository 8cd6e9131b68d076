"""`python -m tests.bench.thinned RUNS_DIR…`: adaptation on skewed and small parts of each target.

It prints the points that adapting gains on the ensemble, for the first seed of each study, beside
those of the plain rule: nearest centres as in SHOT (Liang et al. 2020). It needs the snapshots.
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmark.common.label_types import softmax
from benchmark.store.studies import find_tables
from selection.evaluation import evaluate
from selection.methods import PLAIN_ENSEMBLE
from selection.predictions.ensembles import stored_members
from selection.report.options import ReportOptions
from selection.unlabelled import adapted_head, adapted_logits
from tests.bench.harness import print_table

_DRAWS, _MEMBERS, _FEW_PER_CLASS = 10, 5, 12


def ours(features, logits):
    return adapted_logits(features, logits, *adapted_head(features, logits))


def plain(features, logits):
    def unit(rows):
        return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)

    x = unit(features.astype(np.float32))
    nearest = (x @ unit(softmax(logits).T @ x).T).argmax(1)
    return 20 * x @ unit(np.eye(logits.shape[1])[nearest].T @ x).T


def parts(labels):
    """(kind, the rows kept, the classes that the model may answer)"""
    random, n = np.random.default_rng(0), labels.max() + 1
    every = np.arange(n)

    def thinned(rates):
        return np.flatnonzero(random.random(len(labels)) < rates[labels])

    yield "Whole", np.arange(len(labels)), every
    for _ in range(_DRAWS):
        order = random.permutation(n)
        yield "Thinned", thinned(np.geomspace(1, 0.05, n)[order]), every
        yield "Half absent", thinned(1.0 * (order < n // 2)), every
        yield "Few", random.permutation(len(labels))[: _FEW_PER_CLASS * n], every
        pair = np.flatnonzero(order < 2)
        yield "Two classes", thinned(1.0 * (order < 2)), pair
        yield "Two, thinned", thinned((order == 0) + 0.05 * (order == 1)), pair


def gains(members, rule):
    labels, found = members[0].read("target").labels, defaultdict(list)
    views = [
        (x.folder.read_candidate(x.name).target.features, x.read("target").logits) for x in members
    ]
    for kind, rows, classes in parts(labels):
        seen = [(features[rows], logits[rows][:, classes]) for features, logits in views]
        before = sum(softmax(logits) for _, logits in seen).argmax(1)
        after = sum(softmax(rule(*view)) for view in seen).argmax(1)
        hits = [100 * (classes[answers] == labels[rows]).mean() for answers in (before, after)]
        found[kind].append(hits[1] - hits[0])
    return {kind: np.mean(each) for kind, each in found.items()}


def lines(places):
    tables = [table for place in places for table in find_tables(Path(place))]
    for index, study in enumerate(evaluate(tables, ReportOptions(members=_MEMBERS))):
        outcomes = (study.outcome(PLAIN_ENSEMBLE, site, study.seeds[0]) for site in study.sites)
        members = [list(stored_members(each.members)) for each in outcomes]
        for rule in (ours, plain):
            by_target = [gains(each, rule) for each in members]
            if not index and rule is ours:
                yield ["Study", "Rule", *by_target[0]]
            columns = ([each[kind] for each in by_target] for kind in by_target[0])
            yield [
                study.name,
                rule.__name__,
                *(f"{np.mean(x):+.1f} ({min(x):+.1f})" for x in columns),
            ]


if __name__ == "__main__":
    print_table(lines(sys.argv[1:]))
