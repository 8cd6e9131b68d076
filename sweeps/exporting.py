"""Chosen candidates as a model: tried on a new site, and adapted to it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmark.common.errors import UserError
from benchmark.common.machine import default_cache_dir
from benchmark.data.images import unreadable_files_error
from benchmark.data.screening import find_unreadable
from benchmark.data.site import Site
from benchmark.export.folder import Export
from benchmark.export.loading import build_model
from benchmark.export.writing import export_of, with_adapted_heads
from selection.metrics import softmax
from selection.predictions.ensembles import estimate_of, on_validation
from selection.unlabelled import (
    ADAPTATION_VERSION,
    OWN_SHARE,
    adapted_head,
    adapted_logits,
    why_too_few,
)
from sweeps.choosing import Chosen


@dataclass(frozen=True)
class SiteVisit:
    """What a model makes of a site's images. None of it rests on their labels."""

    export: Export  # adapted, if that was asked for and not declined
    probabilities: np.ndarray  # [file, class]; NaN for an unreadable file
    features: np.ndarray  # the first member's, of the readable files
    estimate: float  # of the accuracy before adapting
    declined: str  # why it was not adapted, though asked


def exported(chosen: Chosen, weights_file: Path | None = None, for_onnx: bool = False) -> Export:
    """Beside an ONNX file, which is fp32, the whole folder is: so all of it answers alike."""
    candidates = [(member.folder, member.name) for member in chosen.members]
    export = export_of(candidates, chosen.provenance, weights_file)
    return export.in_fp32() if for_onnx else export


def readable_samples(site: Site, cache_dir: Path | None = None, may_skip: bool = True) -> Any:
    if not site.files:
        return site.samples
    reasons = find_unreadable(list(map(str, site.files)), cache_dir or default_cache_dir())
    if not (readable := [file for file in site.files if str(file) not in reasons]):
        path, reason = next(iter(reasons.items()))
        raise UserError(
            f"No image of the site {site.name} can be read, such as {path}: {reason}. Save them as "
            "JPEG or PNG."
        )
    if reasons and not may_skip:
        raise unreadable_files_error(reasons)
    return readable


def visit(
    chosen: Chosen, export: Export, site: Site, adapt: bool, device: str = "auto"
) -> SiteVisit:
    """One pass over the site's images serves to adapt, to predict and to estimate."""
    model = build_model(export, device, import_algorithm=True)
    places, views = model.views(site.samples, on_unreadable=lambda file, reason: None)
    answers = [logits for _, logits in views]
    estimate = estimate_of(on_validation(chosen.members, answers))
    declined = why_too_few(len(places), len(model.classes)) if adapt else ""
    if adapt and not declined:
        heads = [adapted_head(*view) for view in views]
        answers = [adapted_logits(*view, *head) for view, head in zip(views, heads, strict=True)]
        about = {"site": site.name, "n_inputs": len(places), "version": ADAPTATION_VERSION}
        export = with_adapted_heads(export, heads, {**about, "own_share": OWN_SHARE})
    probabilities = np.full((len(site.samples), len(model.classes)), np.nan)
    probabilities[places] = sum(map(softmax, answers)) / len(answers)  # type: ignore[arg-type]
    return SiteVisit(export, probabilities, views[0][0], estimate, declined)
