"""A target as the user typed it: a domain's name or short name, in any letter case."""

from collections.abc import Iterable, Sequence


def spellings(
    domains: Sequence[str], short_names: Sequence[str], targets: Iterable[str]
) -> dict[str, str]:
    """From the domains' names, and from these targets themselves, to short names."""
    return {**dict(zip(domains, short_names, strict=True)), **{each: each for each in targets}}


def find_target(wanted: str, names: dict[str, str]) -> str | None:
    return names.get(wanted) or {name.lower(): names[name] for name in names}.get(wanted.lower())
