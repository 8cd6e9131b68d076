"""What is wrong or odd about a new site: before any training, and once a model has seen it."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmark.common.errors import UserError, some
from benchmark.data.names import likeness
from benchmark.inputs.samples import Samples
from benchmark.store.runs import Snapshot
from selection.evaluation.outcomes import VAL
from selection.evaluation.recommendation import Recommendation
from selection.predictions.ensembles import stored_members
from selection.predictions.reading import StoredCandidate
from sweeps.exporting import AtSite, Chosen
from sweeps.planning import Sweep


def read_site(path: Path, sweep: Sweep) -> Samples:
    """With its labels, if it has any, spelt as the classes are."""
    site, classes = sweep.samples.read(path, sweep.config.columns), sweep.dataset.classes
    spelt = {likeness(name): name for name in classes}
    labels = [x if x in classes else spelt.get(likeness(x), x) for x in site.column("label")]
    return replace(site, cells={**site.cells, "label": labels})


def check_site(site: Samples, sweep: Sweep) -> list[str]:
    """Refuses a site that is of no use, and returns warnings about any other."""
    request, dataset = sweep.context.request, sweep.dataset
    readable = site.readable(request.cache_dir, request.skip_unreadable)
    warnings = []
    if skipped := len(site) - len(readable):
        warnings.append(f"{skipped:,} image(s) of the new site can't be read, and have no class.")
    known = dict(zip(dataset.contents().tolist(), dataset.domain_ids.tolist(), strict=True))
    hashes = readable.hashes(request.cache_dir).tolist()
    copied = [dataset.domains[known[each]] for each in hashes if each in known]
    copies = (
        f"{len(copied):,} of the {len(readable):,} {site.noun}s of the new site are copies from "
        f"{some(sorted(set(copied)))}"
    )
    if 2 * len(copied) > len(readable):
        raise UserError(
            f"{copies}, which the model trains on, so it is no new site. Give other {site.noun}s, "
            f"or take them out of {dataset.name}."
        )
    if copied:
        warnings.append(f"{copies}, which the model trained on. Figures for that site lean high.")
    if unknown := sorted(set(site.column("label")) - {"", *dataset.classes}):
        raise UserError(
            f"{site.name} has the label(s) {some(unknown)}, and the classes are "
            f"{some(dataset.classes, 10)}. Mend those cells, or empty them."
        )
    return warnings


def site_warnings(found: AtSite, chosen: Chosen, best: Recommendation) -> list[str]:
    study, warnings = best.evaluation.table.study, []
    answers = found.probabilities[np.isfinite(found.probabilities).all(1)].argmax(1)
    if never := [name for index, name in enumerate(study.classes) if index not in answers]:
        warnings.append(
            f"The model never predicts {some(never)} at the new site. Either that class is absent "
            "there, or the model misses it."
        )
    if found.declined:
        warnings.append(f"The model is not adapted after all, as the site's {found.declined}.")
    held_out = (best.evaluation.outcome(VAL, site).members for site in best.evaluation.sites)
    usual = [_distance(each) for members in held_out for each in stored_members(members)]
    own = _distance(next(iter(chosen.members)), found.features)
    if usual and own > max(usual):
        warnings.append(
            f"The new site lies further from the labelled sites ({own:.2f}) than any of them does "
            f"from the others (at most {max(usual):.2f}), so the held-out figures and the range of "
            "errors may not carry over. Label a few of its samples to find out."
        )
    return warnings


def _distance(model: StoredCandidate, features: np.ndarray | None = None) -> float:
    """From the mean of these features, or else the target's, to the nearest source's mean, in
    units of the sources' spread. NaN without a snapshot.
    """
    if not model.folder.has_snapshot(model.name):
        return np.nan
    candidate = model.folder.read_candidate(model.name)
    if features is None:
        assert candidate.target is not None
        features = candidate.target.features
    return float(np.min(_offsets(candidate.sources, features.mean(0, dtype=np.float64))))


def _offsets(sources: Snapshot, mean: np.ndarray) -> list[float]:
    spread = np.sqrt(sources.features.var(0, dtype=np.float64).sum()) or 1
    means = (
        sources.features[sources.domains == each].mean(0, dtype=np.float64)
        for each in np.unique(sources.domains)
    )
    return [float(np.linalg.norm(mean - each) / spread) for each in means]
