"""What DomainBed's records leave unsaid: the domains' names. The network's is never guessed."""

import re

from benchmark.store.candidates import Study
from selection.external.domainbed.records import Record

_DOMAINS = {
    "PACS": ["A", "C", "P", "S"],
    "VLCS": ["C", "L", "S", "V"],
    "OfficeHome": ["A", "C", "P", "R"],
    "TerraIncognita": ["L100", "L38", "L43", "L46"],
    "DomainNet": ["clip", "info", "paint", "quick", "real", "sketch"],
    "ColoredMNIST": ["+90%", "+80%", "-90%"],
    "RotatedMNIST": ["0", "15", "30", "45", "60", "75"],
}
# Runs that differ in these see other data, so they are never pooled.
_SPLIT_DEFAULTS = {
    "holdout_fraction": 0.2,
    "uda_holdout_fraction": 0,
    "task": "domain_generalization",
}
_NAMES_A_NETWORK = re.compile(
    r"(backbone|arch|architecture|model|net|network|encoder|featurizer)(_name|_type|_arch)?"
)
# Off unless the user asks for them. DomainBed's defaults say nothing, as forks keep them.
_NETWORK_FLAGS = ("vit", "resnet18")
_DEFAULT_NETWORK_FLAG = "resnet50_augmix"
_UNKNOWN = "unknown"


def study_of(record: Record) -> Study:
    dataset, n_domains = record.args["dataset"], len(record.in_acc)
    names = _DOMAINS.get(dataset, [])
    if len(names) != n_domains:
        names = [f"env{env}" for env in range(n_domains)]
    backbone = _backbone(record)
    changed = {
        name: record.args[name]
        for name, default in _SPLIT_DEFAULTS.items()
        if record.args.get(name, default) != default
    }
    if backbone == _UNKNOWN and record.hparams.get(_DEFAULT_NETWORK_FLAG):
        changed["augmix"] = True  # It may have changed the weights, so such runs stay apart.
    return Study(
        dataset=dataset,
        preset="DomainBed",
        backbone=backbone,
        domains=names,
        short_names=names,
        search="random",
        reported_split="train",
        protocol=changed,
    )


def _backbone(record: Record) -> str:
    named = (
        value
        for key, value in sorted((record.args | record.hparams).items())
        if _NAMES_A_NETWORK.fullmatch(key) and isinstance(value, str) and value.strip()
    )
    flags = (flag for flag in _NETWORK_FLAGS if record.hparams.get(flag))
    return next(named, None) or next(flags, _UNKNOWN)
