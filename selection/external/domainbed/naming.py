"""What DomainBed's records leave unsaid: the domains' names, and the network's."""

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
_NETWORK_FLAGS = ("vit", "resnet18", "resnet50_augmix")


def study_of(record: Record) -> Study:
    dataset, n_domains = record.args["dataset"], len(record.in_acc)
    names = _DOMAINS.get(dataset, [])
    if len(names) != n_domains:
        names = [f"env{env}" for env in range(n_domains)]
    return Study(
        dataset=dataset,
        preset="DomainBed",
        backbone=_backbone(record),
        domains=names,
        short_names=names,
        search="random",
        reported_split="train",
        protocol={
            name: record.args[name]
            for name, default in _SPLIT_DEFAULTS.items()
            if record.args.get(name, default) != default
        },
    )


def _backbone(record: Record) -> str:
    if record.args["dataset"].endswith("MNIST"):
        return "cnn"
    return next((flag for flag in _NETWORK_FLAGS if record.hparams.get(flag)), "resnet50")
