"""What a reader sees studies, targets and algorithms called."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from benchmark.store.candidates import NO_TARGET, CandidateTable, Study


def settings_text(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={_as_typed(value)}" for key, value in sorted(settings.items()))


def _as_typed(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_as_typed, value))}]"
    return f"{value:g}" if isinstance(value, float) else str(value)


def setup_of(study: Study) -> str:
    """What usually tells the studies of one data set apart."""
    backbone = " + ".join(each.rpartition("/")[2] for each in study.backbone.split(" + "))
    parts = [
        f"{study.preset} preset",
        f"{backbone} backbone",
        f"{study.search} search" * (study.search != "grid"),
        settings_text(study.protocol),
    ]
    return ", ".join(filter(None, parts))


def titles_of(studies: Mapping[str, CandidateTable]) -> dict[str, str]:
    """By name. Where the setups are alike too, the hash that ends the name is added."""
    titles = {name: f"{x.study.dataset}: {setup_of(x.study)}" for name, x in studies.items()}
    counts = Counter(titles.values())
    return {
        name: f"{title} ({'-'.join(re.findall(r'(?<=-)[0-9a-f]{8}(?=-|$)', name))})"
        if counts[title] > 1
        else title
        for name, title in titles.items()
    }


def place(target: str) -> str:
    return "deployment" if target == NO_TARGET else target


def spelt_out(study: Study, target: str) -> str:
    return dict(zip(study.short_names, study.domains, strict=True)).get(target, place(target))


def variant(algorithm: str, averaging: str) -> str:
    return algorithm if averaging == "none" else f"{algorithm}+{averaging}"


def algorithm_labels(names: Iterable[str]) -> dict[str, str]:
    """A user's algorithm goes without its module, unless another then has its name."""
    bare = {name: re.split("[.:]", name)[-1] for name in names}
    counts = Counter(bare.values())
    return {name: label if counts[label] == 1 else name for name, label in bare.items()}
