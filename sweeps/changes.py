"""Why a repeated sweep does not find its earlier runs."""

import os
from contextlib import suppress

from benchmark.common.errors import UserError
from benchmark.data.names import short_paths
from benchmark.store.studies import StudyFolder, latest_runs
from sweeps.planning import Sweep


def what_changed(sweep: Sweep) -> str:
    """Empty unless runs are to be trained anew that the user may take for done."""
    if plans := sweep.folder.plans():
        earlier = {each.slot: each.run for each in latest_runs(plans)}
        count = sum(earlier.get(each.slot, each.run) != each.run for each in sweep.plan.runs)
        cause = "the algorithm's source or shiftbed's training has changed"
        return f"{count} run(s) take the place of earlier ones, since {cause}." if count else ""
    stem = sweep.study.name.rpartition("-")[0]  # A slug, so it holds no wildcard.
    namesakes = sweep.folder.path.parent.glob(f"{stem}-*/plans")
    for plans_path in sorted(namesakes, key=os.path.getmtime, reverse=True):
        with suppress(UserError, OSError):
            other = StudyFolder(plans_path.parent)
            if differences := _differences(sweep, other, plans_path.stat().st_mtime):
                return (
                    f"This is a new study, {sweep.study.name}. It differs from {other.path.name}, "
                    f"whose runs are kept, in {' and '.join(differences)}."
                )
    return ""


def _differences(sweep: Sweep, other: StudyFolder, last_swept: float) -> list[str]:
    old, new, found = other.study(), sweep.study, []
    names = ("backbone", "weights", "domains", "classes", "reported_split")
    before, now = ({name: getattr(each, name) for name in names} for each in (old, new))
    if old.fingerprint != new.fingerprint:
        found.append(f"its data{_newer_files(sweep, last_swept)}")
    if old.protocol_key != new.protocol_key:
        # A study records only what the user changed, and a run all of it.
        for planned in latest_runs(other.plans()):
            with suppress(UserError, OSError):
                before |= other.run(planned.run).read("config")["protocol"]
                now |= sweep.setting.protocol.identity(new.weights)
                break
    found += [
        f"{name} ({before.get(name, 'the default')}, now {now.get(name, 'the default')})"
        for name in before | now
        if before.get(name) != now.get(name)
    ]
    return found or ["its protocol"] * (old.protocol_key != new.protocol_key)


def _newer_files(sweep: Sweep, since: float) -> str:
    newer = [path for path in sweep.dataset.paths if os.path.getctime(path) > since]
    if not 0 < len(newer) < len(sweep.dataset):
        return " (samples or labels were changed, added or removed)"
    return f" (changed since: {short_paths(newer)})"
