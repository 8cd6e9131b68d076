"""A small stored study with known features and awkward names, written without training."""

from dataclasses import asdict

import numpy as np

from benchmark.store.candidates import Study
from benchmark.store.naming import NO_TARGET
from benchmark.store.runs import Candidate, Predictions, Snapshot
from benchmark.store.studies import Plan, PlannedRun, StudyFolder
from selection.scoring import ScoringSettings, score_candidate

MARKUP, MATHS = "<b>a&b_%", "$x$"
DOMAINS = ["_plain", "</script>", MATHS, "odd"]
SHORT_NAMES = ["P", "S", "X", "O"]
STUDY = Study("Toy", "probe", "mlp", DOMAINS, SHORT_NAMES, [MARKUP, MATHS])
# Feature 0 is invariant, 1 is reversed in the domain `odd`, 2 drifts, and 3 is dead.
REVERSED = 1


def snapshot(domains, random, cell_size=150):
    domain = np.repeat(domains, 2 * cell_size)
    labels = np.tile([0, 1], len(domain) // 2)
    sign = 2 * labels - 1
    means = np.stack([sign, np.where(domain == 3, -sign, sign), sign + 0.4 * domain], axis=1)
    features = np.pad(random.normal(means), [(0, 0), (0, 1)]).astype(np.float16)
    return Snapshot(features, labels, domain, np.arange(len(domain)) % 5 == 0)


def write_study(out, targets=("P", "O"), seeds=(0, 1)):
    random, scoring = np.random.default_rng(0), ScoringSettings()
    runs = [
        PlannedRun(
            run=(name := f"{algorithm}-{target}-s{seed}"),
            slot=name,
            algorithm=algorithm,
            hparams={},
            averaging="none",
            draw=0,
            seed=seed,
            target=target,
            held_out="",
        )
        for algorithm in ("ERM", "IRM")
        for target in targets
        for seed in seeds
    ]
    folder, plan = StudyFolder.of(STUDY, out), Plan(runs, scoring.to_dict(), "a test")
    folder.record(STUDY, plan)
    for planned in runs:
        run = folder.run(planned.run)
        unseen = [] if planned.target == NO_TARGET else [SHORT_NAMES.index(planned.target)]
        sources = snapshot([each for each in range(4) if each not in unseen], random)
        head = random.normal(size=(2, 4))
        candidate = Candidate("step1", sources, snapshot(unseen, random) if unseen else None, head)
        run.write_candidate(candidate)
        run.write_head("step1", head, np.zeros(2))
        run.write_scores(plan.scoring_key, "step1", score_candidate(candidate, scoring, 1))
        figures = [f"{split}{what}" for split in ("", "val_", "train_") for what in ("acc", "loss")]
        domains = {
            name: {figure: random.uniform(0.7, 0.9) for figure in figures} for name in SHORT_NAMES
        }
        run.write("metrics", {"candidates": [{"name": "step1", "step": 1, "domains": domains}]})
        run.write("config", asdict(planned))
        for part, samples in (("validation", sources), ("target", candidate.target)):
            if samples:
                logits, ids = samples.features @ head.T, np.arange(len(samples.labels))
                about = samples.labels, samples.domains, samples.is_validation
                run.write_predictions("step1", part, Predictions(logits, ids, *about))
        run.write("environment", {"hardware": "none", "weights_id": "random"})
        run.mark_done(0)
    return folder


def draw_panel(panel):
    from matplotlib.figure import Figure

    panel.draw(axes := Figure().add_subplot())
    return axes
