"""The boundary between the modules that load torch and those that don't.

Loading torch takes seconds, and many commands have no use for it. A module that needs torch imports
it at the top. A torch-free module reaches such a module only by an import inside a function.
"""

import ast
from collections.abc import Iterator
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ("algorithms", "benchmark", "selection", "sweeps")
TORCH_LIBRARIES = ("torch", "torchvision", "timm", "peft")
TORCH_FREE = [
    "benchmark.backbones.names",
    "benchmark.backbones.runtime",
    "benchmark.common.*",
    "benchmark.config",
    "benchmark.data.opening",
    "benchmark.data.tables.*",
    "benchmark.estimators",
    "benchmark.inputs",
    "benchmark.inputs.tables.rows",
    "benchmark.inputs.tables.texts",
    "benchmark.store.*",
    "sweeps.commands*",
    "sweeps.composing",
    "sweeps.deploy.card*",
    "sweeps.deploy.command",
    "sweeps.deploy.deployed_model",
    "sweeps.deploy.estimators",
    "sweeps.deploy.site_commands",
    "sweeps.doctor",
    "sweeps.roles",
    "sweeps.shiftbed",
]
# The only torch-free modules that may load torch from inside a function, and when they do.
CROSSINGS = {
    "benchmark.common.torch_files": "to read a .pt file",
    "benchmark.inputs.tables.texts": "to load a text encoder",
    "sweeps": "to run a sweep from Python",
    "sweeps.commands.export": "to export a sweep's model",
    "sweeps.commands.rescore": "to score another layer",
    "sweeps.commands.sweep": "to run a sweep",
    "sweeps.composing": "to find the device, or to explain an unknown key",
    "sweeps.deploy.command": "to train networks",
    "sweeps.deploy.estimators": "to import a user's algorithm, or to write an ONNX file",
    "sweeps.deploy.model.blend": "to find a device that the user named",
    "sweeps.deploy.model.saved_model": "to build a network's predictor",
    "sweeps.deploy.output_folder": "to write an ONNX file",
    "sweeps.deploy.request": "to use named algorithms",
    "sweeps.doctor": "to check the device, where a broken torch must be a finding",
    "sweeps.launchers.worker": "once it has the parent's import path",
}
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in PACKAGES
    for path in (ROOT / package).rglob("*.py")
}


def imported_modules(statement: ast.Import | ast.ImportFrom) -> set[str]:
    if isinstance(statement, ast.Import):
        return {alias.name for alias in statement.names}
    names = {f"{statement.module}.{alias.name}" for alias in statement.names}
    if statement.module == "algorithms" and not names <= FILES.keys():
        return {"torch"}  # That package loads its public names on first use.
    return {str(statement.module)} | (names & FILES.keys())


def imports_under(node: ast.AST, in_function: bool = False) -> Iterator[tuple[set[str], bool]]:
    """Yield the modules of each import that runs, and whether it is inside a function."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield imported_modules(node), in_function
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports_under(child, in_function or isinstance(node, ast.FunctionDef))


@cache
def imports_of(module: str) -> list[tuple[set[str], bool]]:
    return list(imports_under(ast.parse(FILES[module].read_text(encoding="utf-8"))))


@cache
def loads_torch(module: str) -> bool:
    """Return whether importing the module, which first imports its packages, loads torch."""
    seen: set[str] = set()
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name in TORCH_LIBRARIES:
            return True
        if name and name not in seen:
            seen.add(name)
            waiting.append(name.rpartition(".")[0])
            for modules, in_function in imports_of(name) if name in FILES else ():
                if not in_function:
                    waiting += modules
    return False


@pytest.mark.parametrize("pattern", TORCH_FREE)
def test_a_torch_free_module_does_not_load_torch(pattern):
    modules = [module for module in FILES if fnmatch(module, pattern)]
    assert modules
    assert [module for module in modules if loads_torch(module)] == []


def test_torch_is_loaded_late_only_at_the_listed_crossings():
    found = {
        module
        for module in FILES
        if module.startswith(("benchmark", "sweeps")) and not loads_torch(module)
        for modules, in_function in imports_of(module)
        if in_function and any(map(loads_torch, modules))
    }
    assert found == CROSSINGS.keys()
