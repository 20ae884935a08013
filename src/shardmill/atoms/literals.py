"""The options that MACE takes as Python literals, parsed and checked."""

import ast
import json
import math
import re
from typing import Any

from ase.data import atomic_numbers, chemical_symbols

from shardmill.errors import InputError
from shardmill.frames.batch import symbols
from shardmill.options.declare import shortened
from shardmill.readers.frames.keys import Keys
from shardmill.storage import files

_ALWAYS_STORED = (
    "config_type",
    "config_weight",
    "Lattice",
    "Properties",
    "pbc",
    "species",
    "pos",
    "positions",
    "numbers",
)


def type_weights(text: str) -> dict[str, float]:
    weights = _literal("config_type_weights", text, dict, '{"Default": 1.0}')
    return {str(name): _number(f"--config_type_weights, {name}", weight) for name, weight in weights.items()}


def elements(text: str) -> list[int] | None:
    if not text:
        return None
    return sorted({_element("--atomic_numbers", item) for item in _literal("atomic_numbers", text, list, "[1, 6, 8]")})


def atomic_numbers_of(flag: str, names: list[str]) -> list[int]:
    return [_element(flag, name) for name in names]


def isolated_energies(text: str) -> dict[int, float] | None:
    """The E0s that the option spells out; None for `average` and for none."""
    if not text or text.lower() == "average":
        return None
    if not text.lower().endswith(".json"):
        where, given = "--E0s", _literal("E0s", text, dict, "{1: -13.6}, `average` or a .json file")
    else:
        try:
            where, given = text, json.loads(files.read_bytes(text))
        except (FileNotFoundError, IsADirectoryError):
            raise InputError(f"--E0s {text}: no such file.") from None
        except ValueError as error:
            raise InputError(f"{text}, line {getattr(error, 'lineno', 1)}: not valid JSON: {error}.") from None
        except RecursionError:
            raise InputError(f"{text}: a value is nested too deeply.") from None
        if not isinstance(given, dict):
            raise InputError(f'{text}: expected an object such as {{"1": -13.6}}.')
    energies: dict[int, float] = {}
    for element, energy in given.items():
        if (number := _element(where, element)) in energies:
            raise InputError(f"{where}: {symbols([number])} has two energies. Keep one.")
        energies[number] = _number(f"{where}, {symbols([number])}", energy)
    return energies


def kept_keys(words: list[str]) -> tuple[tuple[str, str], ...]:
    """The name and the key for each word of --keep_keys."""
    kept: dict[str, str] = {}
    for word in words:
        name, _, key = word.partition("=")
        key = key or name
        if name in Keys().chosen():
            raise InputError(f"--keep_keys {word}: {name} is a label of MACE's own. Pass --{name}_key {key}.")
        if name in _ALWAYS_STORED or not re.fullmatch(r"\w[\w.+-]{0,99}", name, re.ASCII):
            raise InputError(
                f"--keep_keys: {shortened(name)} cannot be a label's name. Give it another, as NAME={key}."
            )
        if kept.setdefault(name, key) != key:
            raise InputError(f"--keep_keys: both {kept[name]} and {key} are to be stored as {name}. Rename one.")
    return tuple(sorted(kept.items()))


def _literal(flag: str, text: str, kind: type, example: str) -> Any:
    try:
        if isinstance(value := ast.literal_eval(text.strip()), kind):
            return value
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        pass
    raise InputError(f"--{flag}: expected a {kind.__name__} such as {example}; got {shortened(text)}.")


def _number(where: str, value: Any) -> float:
    try:
        if not isinstance(value, bool) and math.isfinite(number := float(value)):
            return number
    except (ValueError, TypeError, OverflowError):
        pass
    raise InputError(f"{where}: {shortened(value)} is not a finite number.")


def _element(where: str, value: object) -> int:
    text = str(value)
    number = int(text) if text.isdecimal() else atomic_numbers.get(text, -1)
    if not 0 <= number < len(chemical_symbols):
        raise InputError(f"{where}: {shortened(value)} is not an atomic number or a chemical symbol.")
    return number
