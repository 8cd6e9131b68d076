"""Every name, parameter, flag and config key in released_api.txt still works."""

import inspect
import json
import re
import runpy
import sys
from dataclasses import asdict
from functools import reduce
from importlib import import_module
from pathlib import Path

import pytest

from sweeps.composing import compose_config
from tests.sweeping import command, main_of

_, *PARTS = re.split(
    r"^\[(.+)]$", Path(__file__).with_name("released_api.txt").read_text(), flags=re.MULTILINE
)
SECTIONS = {title: body.strip() for title, body in zip(PARTS[::2], PARTS[1::2], strict=True)}


def sections(start):
    return {t.removeprefix(start): body for t, body in SECTIONS.items() if t.startswith(start)}


# "module:name" -> its parameters as written, or None for what is not called.
NAMES = {
    f"{module}:{name}": re.findall(r"[^\s,)]+", parameters) if bracket else None
    for module, body in sections("import ").items()
    for name, bracket, parameters in (line.partition("(") for line in body.splitlines())
}
FLAGS = {old: set(body.split()) for old, body in sections("python -m ").items()}
KEYS = SECTIONS["config"].split()
# The others are named by their module's last part.
RENAMED = {"sweeps": "sweep", "benchmark.export": "predict"}


def written(function):
    """Its parameters as the list writes them."""
    words = []
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.KEYWORD_ONLY and not any(word[0] == "*" for word in words):
            words.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        words.append(stars + each.name + ("" if each.default is each.empty else "="))
    return [word for word in words if word != "self"]


def by_position(words):
    end = next((index for index, word in enumerate(words) if word[0] == "*"), len(words))
    return [word.rstrip("=") for word in words[:end]]


def takes_the_same_calls(released, now):
    """Parameters may gain defaults, and optional ones may be added after those given by place."""
    before, after = ([word.rstrip("=") for word in each if word != "*"] for each in (released, now))
    required = {word for word in now if word[0] != "*" and word[-1] != "="}
    return (
        [name for name in after if name in before] == before
        and by_position(now)[: len(by_position(released))] == by_position(released)
        and required <= set(released)
    )


@pytest.mark.parametrize(
    ("function", "is_kept"),
    [
        (lambda a, b=0, *, c=0: 0, True),
        (lambda a=0, b=0, new=0, *, newer=0, c=0: 0, True),
        (lambda a, renamed=0, *, c=0: 0, False),
        (lambda a, new=0, b=0, *, c=0: 0, False),
        (lambda a, b, *, c=0: 0, False),
        (lambda a, *, b=0, c=0: 0, False),
        (lambda a, b=0, *, c=0, new: 0, False),
        (lambda a, b=0: 0, False),
    ],
)
def test_the_check_tells_a_break_from_an_addition(function, is_kept):
    assert takes_the_same_calls(["a", "b=", "*", "c="], written(function)) == is_kept


@pytest.mark.parametrize("name", NAMES)
def test_a_name_keeps_its_place_and_its_parameters(name):
    module, path = name.split(":")
    found = reduce(getattr, path.split("."), import_module(module))
    if NAMES[name] is not None:
        assert takes_the_same_calls(NAMES[name], written(found))


def flags_in(help_text):
    """Those that it lists as options, and not those that a sentence mentions."""
    options = re.findall(r"^  (-\S.*?)(?:  |$)", help_text, flags=re.MULTILINE)
    return set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", " ".join(options)))


@pytest.mark.parametrize("old", FLAGS)
def test_both_forms_of_a_command_keep_its_flags(old, capsys, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    module, *words = [*old.split(), "--help"]
    with pytest.raises(SystemExit, match=r"^0$"):
        main_of(RENAMED.get(module, module.rpartition(".")[2]))(words)
    help_text = capsys.readouterr().out
    assert FLAGS[old] <= flags_in(help_text)

    monkeypatch.setattr(sys, "argv", [module, *words])
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_module(module, run_name="__main__")
    assert capsys.readouterr().out == help_text


@pytest.mark.slow
@pytest.mark.parametrize("old", FLAGS)
def test_an_old_command_starts_in_a_process_of_its_own(old, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    finished = command(*old.split(), "--help")
    assert (finished.returncode, finished.stderr) == (0, "")
    assert FLAGS[old] <= flags_in(finished.stdout)


def test_the_config_keeps_its_keys():
    config = asdict(compose_config(["preset=probe"]))
    inner = [f"{key}.{each}" for key in config if type(config[key]) is dict for each in config[key]]
    assert set(KEYS) <= {*config, *inner}


@pytest.mark.parametrize("preset", SECTIONS["presets"].split())
def test_a_preset_still_composes(preset):
    assert compose_config([f"preset={preset}"]).preset == preset


def test_our_list_covers_the_reference(shared):
    reference = json.loads((shared / "reference" / "released_api.json").read_text())
    ours = {
        name: [word.strip("*=") for word in words or [] if word != "*"]
        for name, words in NAMES.items()
    }
    fields = {f"{name}.{field}": [] for name in ours for field in ours[name]}
    assert reference["names"].items() <= (fields | ours).items()
    assert all(set(flags) <= FLAGS[old] for old, flags in reference["flags"].items())
    assert set(reference["keys"]) <= set(KEYS)
