"""The keys and columns of the input that no option chooses, and the further labels that are stored."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from shardmill.atoms.facts import ParsedShard
from shardmill.atoms.reading.header import header_roles
from shardmill.atoms.reading.keys import Keys

_GEOMETRY = ("species", "symbols", "z", "numbers", "pos", "positions")
# The names that other programs give to what MACE would read under another key.
_HEADER_HINTS = {
    "total_charge": "(ref_|net_)?charge",
    "total_spin": "(ref_)?spin|(spin_)?multiplicity",
    "elec_temp": "(ref_)?electron(ic)?_temp(erature)?",
    "weight": "weight",
}
_OPTIONAL = (*_HEADER_HINTS, "magmom", "magforces")


def label_details(keys: Keys, parsed: Sequence[ParsedShard]) -> dict[str, Any]:
    header_keys, columns = _unused(keys, parsed)
    details = {
        "frames_read_with": dict(_further_counts(parsed)),
        "keys_left_behind": header_keys,
        "columns_left_behind": columns,
    }
    return {name: value for name, value in details.items() if value}


def absent_labels(keys: Keys, parsed: Sequence[ParsedShard]) -> dict[str, str]:
    """A message for each further label whose key the user chose, and that no frame has."""
    header_keys, columns = _seen(parsed)
    chosen, defaults, stored = keys.chosen(), Keys().chosen(), stored_labels(keys, parsed)
    flags = {name: f"--{name}_key" for name in _OPTIONAL if chosen[name] not in (defaults[name], "")}
    flags |= {name: "--keep_keys" for name, _ in keys.kept}
    listing = f"The header keys are: {', '.join(header_keys) or 'none'}. The columns are: {', '.join(columns)}."
    return {
        name: f"{flag}: no frame has {chosen[name]}. {listing}" for name, flag in flags.items() if name not in stored
    }


def stored_labels(keys: Keys, parsed: Sequence[ParsedShard]) -> set[str]:
    has_weight = keys.weight.lower() in map(str.lower, _seen(parsed)[0])
    return set(_further_counts(parsed)) | ({"weight"} if has_weight else set())


def further_key_warnings(keys: Keys, parsed: Sequence[ParsedShard]) -> list[str]:
    chosen, stored = keys.chosen(), stored_labels(keys, parsed)
    return [
        f"The input has {key}, which is not used. To store it, pass --{name}_key {key}."
        for name, hint in _HEADER_HINTS.items()
        for key in _unused(keys, parsed)[0]
        if name not in stored and chosen[name] and re.fullmatch(hint, key.lower())
    ]


def _further_counts(parsed: Sequence[ParsedShard]) -> Counter[str]:
    return sum((Counter(shard.facts["further"]) for shard in parsed), Counter[str]())


def _seen(parsed: Sequence[ParsedShard]) -> tuple[list[str], list[str]]:
    header_keys = dict.fromkeys(key for shard in parsed for key in shard.facts["header_keys"])
    return list(header_keys), list(dict.fromkeys(key for shard in parsed for key in shard.facts["column_keys"]))


def _unused(keys: Keys, parsed: Sequence[ParsedShard]) -> tuple[list[str], list[str]]:
    header_keys, columns = _seen(parsed)
    # Outside xyz, an array with a row per atom may stand among the frame's values.
    in_header = [*header_roles(keys).values(), *(key for key in keys.per_atom().values() if key in columns)]
    in_columns = [*_GEOMETRY, *keys.per_atom().values(), *(["charge"] if keys.charges == "charges" else [])]
    return _without(header_keys, in_header), _without(columns, in_columns)


def _without(names: list[str], used: Iterable[str]) -> list[str]:
    """A key in another letter case is read only where the exact one is missing."""
    exact = set(used)
    folded = {key.lower() for key in exact if key not in names}
    return [name for name in names if name not in exact and name.lower() not in folded]
