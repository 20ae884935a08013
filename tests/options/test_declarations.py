"""The code, the declarations and the generated page agree."""

import ast
import inspect
import re
from importlib import import_module

import pytest

from helpers.support import ROOT
from shardmill import reference
from shardmill.atoms.plan import _WITHOUT_EFFECT
from shardmill.options import FLOWS
from shardmill.options.declare import Switch, declared
from shardmill.options.mixture import MixtureOptions
from shardmill.readers.frames.keys import Keys


def option_reads(tree, class_names):
    """Attributes read from `options`, or from `self` in an options class. A validator's reads are no use of them."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value).rpartition(".")[2] == "options":
            yield node.attr
        if isinstance(node, ast.ClassDef) and node.name in class_names:
            for method in node.body:
                if isinstance(method, ast.FunctionDef) and "validator" not in ast.unparse(method.decorator_list):
                    reads = [inner for inner in ast.walk(method) if isinstance(inner, ast.Attribute)]
                    yield from (read.attr for read in reads if ast.unparse(read.value) == "self")


def reads_of(flow):
    """What the flow's own modules read, and the shared ones that do not take only other flows' options."""
    others = FLOWS.keys() - {flow}
    if not issubclass(FLOWS[flow], MixtureOptions):
        others |= {"text"}
    class_names = {base.__name__ for base in FLOWS[flow].__mro__}
    for folder in ("flows", "tasks", "src"):
        for path in (ROOT / folder).rglob("*.py"):
            taken = set(re.findall(r"\b\w+Options\b", text := path.read_text())) - {"CommonOptions"}
            is_anothers = others & {path.stem.split("_")[0].replace("frame", "atoms"), *path.relative_to(ROOT).parts}
            if not is_anothers and (not taken or taken & class_names):
                yield from option_reads(ast.parse(text), class_names)


@pytest.mark.parametrize("flow", FLOWS)
def test_code_reads_the_declared_options_and_no_others(flow):
    reads, cls = set(reads_of(flow)), FLOWS[flow]
    if flow == "atoms":
        # Its plan reads these by name, from the same two lists.
        reads |= {*_WITHOUT_EFFECT, *(f"{label}_key" for label in Keys().chosen())}
    assert declared(cls).keys() - reads == set(), "declared and never read"
    # Some `options` are plain dicts, such as the manifest's.
    assert reads - {*declared(cls), *dir(cls), *dir(dict)} == set(), "undeclared"


@pytest.mark.parametrize("flow", FLOWS)
def test_the_flows_parameters_are_the_options(flow):
    pipeline, options = getattr(import_module(f"flows.{flow}"), flow), declared(FLOWS[flow])
    assert list(inspect.signature(pipeline.fn).parameters) == list(options)
    for name, field in pipeline.parameters.properties.items():
        assert field["description"].startswith(f"{options[name].help} (")
        # A default in the form would hide what a `config` file says, so only the help gives it.
        assert "default" not in field
        # The form draws a union as tabs, which suits only a list or a mapping, and a switch that may be blank.
        assert ("anyOf" in field) == (options[name].is_named or options[name].type in (bool, Switch))


@pytest.mark.parametrize("path", reference.GENERATED)
def test_a_generated_file_is_current(path):
    assert (ROOT / path).read_text() == reference.GENERATED[path](), "run `make docs`"
