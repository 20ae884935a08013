"""The comment line of a frame as keys and unconverted values, split by ASE's rules.

ASE's own splitter also converts every value, so one odd value under an unused key would fail the frame.
"""

import re

from shardmill.atoms.reading.faults import Fault, excerpt
from shardmill.atoms.reading.keys import Keys, Spellings

Pairs = list[tuple[str, str]]

_TOKEN = re.compile(
    r"""(?P<space>\s+) | (?P<equals>=) | \\(?P<escaped>.?) | (?P<plain>[^\s=\\"'{\[]+)
    | (?P<rows>\[\s*+(?:\[[-+.,\w\s]*+\][\s,]*+)++\])
    | "(?P<double>(?:[^"\\]|\\.?)*+)"? | '(?P<single>(?:[^'\\]|\\.?)*+)'?
    | \{(?P<braces>(?:[^}\\]|\\.?)*+)\}? | \[(?P<brackets>(?:[^\]\\]|\\.?)*+)\]?""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"\\(.?)", re.DOTALL)
_TRUTHS = {"t": True, "true": True, "1": True, "1.0": True, "f": False, "false": False, "0": False, "0.0": False}


def split_header(line: str) -> Pairs:
    """A word without `=` is left out: it is free text, or a value that was None when ASE wrote it."""
    entries: list[list[str]] = [[""]]
    for token in _TOKEN.finditer(line.strip()):
        kind = token.lastgroup or ""
        if kind == "space":
            if entries[-1][-1]:
                entries.append([""])
        elif kind == "equals":
            if entries[-1] == [""] and len(entries) > 1:
                entries.pop()
            entries[-1].append("")
        else:
            entries[-1][-1] += token[kind] if kind == "escaped" else _ESCAPE.sub(r"\1", token[kind])
    return [(key, "=".join(value)) for key, *value in entries if key and value]


def header_roles(keys: Keys) -> dict[str, str]:
    """The key of each role that the comment line of an xyz frame fills."""
    return keys.per_frame() | {name: name for name in ("Lattice", "pbc", "Properties")}


def choose(pairs: Pairs, roles: dict[str, str]) -> dict[str, str]:
    """The text of each role that the header has."""
    spellings = Spellings([key for key, _ in pairs])
    chosen = {role: pairs[index] for role, key in roles.items() if (index := spellings.find(key)) is not None}
    # `lattice=fcc` is a remark, and no misspelt cell.
    if "Lattice" in chosen and chosen["Lattice"][0] != "Lattice" and not re.search(r"[\s,]", chosen["Lattice"][1]):
        del chosen["Lattice"]
    return {role: text for role, (_, text) in chosen.items()}


def read_pbc(text: str) -> list[bool]:
    words = re.findall(r"[^\s,\[\]]+", text.removeprefix("_JSON ").lower())
    if len(words) not in (1, 3) or not all(word in _TRUTHS for word in words):
        raise Fault("bad_cell", f"pbc is {excerpt(text)}, not one or three of T and F")
    return [_TRUTHS[word] for word in words] * (3 // len(words))
