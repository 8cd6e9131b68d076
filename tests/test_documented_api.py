"""The names, parameters, flags and config keys that the last release's docs show still work."""

import inspect
import json
import re
from dataclasses import asdict
from functools import reduce
from importlib import import_module

import pytest

from sweeps.commands import main
from sweeps.composing import compose_config


@pytest.fixture(scope="module")
def documented(shared):
    return json.loads((shared / "reference" / "documented_api.json").read_text())


def test_names_keep_their_places_and_parameters(documented):
    for name, parameters in documented["names"].items():
        module, path = name.split(":")
        *owners, last = path.split(".")
        owner = reduce(getattr, owners, import_module(module))
        if not parameters:
            assert hasattr(owner, last) or last in owner.__dataclass_fields__, name
            continue
        now = [x for x in inspect.signature(getattr(owner, last)).parameters if x != "self"]
        assert now[: len(parameters)] == parameters, name


def test_commands_keep_their_flags(documented, capsys, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    for command, flags in documented["flags"].items():
        with pytest.raises(SystemExit, match=r"^0$"):
            main([*(command.split()[1:] or ["report"]), "--help"])
        options = re.findall(r"^  (-\S.*?)(?:  |$)", capsys.readouterr().out, flags=re.MULTILINE)
        assert set(flags) <= set(re.findall(r"--[a-z][\w-]*", " ".join(options))), command


def test_the_config_keeps_its_keys(documented):
    config = asdict(compose_config(["preset=probe"]))
    inner = [f"{key}.{each}" for key in config if type(config[key]) is dict for each in config[key]]
    assert set(documented["keys"]) <= {*config, *inner}
