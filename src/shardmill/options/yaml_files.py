"""YAML files of options, read with the line of each key."""

import difflib
import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import yaml

from shardmill.options.declare import OptionError

_SLIPS = {
    r" *(- *)?([\w-]+: *)?\t\s*[^\s#]": "YAML takes no tab here. Use spaces.",
    r" *(-|(- +)?[\w-]+:)?\xa0": "this has a no-break space, as text copied from a web page does. Type a plain one.",
    r" *(- +|(- +)?[\w-]+: +)(\*(?!\w)|@)": 'YAML needs quotes round a value that starts with * or @, as in "*.txt".',
    r' *(- +)?([\w-]+: +)?"[A-Za-z]:\\(?!\\)': "in double quotes a backslash is an escape. Use single quotes.",
}


@dataclass(frozen=True)
class Setting:
    value: Any
    origin: str


def suggestion(key: str, known: Collection[str], dashes: str = "") -> str:
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(key.lower().replace("-", "_"), by_lower_case, 1, 0.5)
    return f" Did you mean {dashes}{by_lower_case[nearest[0]]}?" if nearest else ""


def compose(name: str, data: bytes) -> yaml.Node | None:
    try:
        documents = [node for node in yaml.compose_all(data, yaml.SafeLoader) if not node.tag.endswith(":null")]
    except yaml.MarkedYAMLError as error:
        raise OptionError(f"{name}, {_fault(data, error)}") from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise OptionError(f"{name}, line {line}: not valid YAML: {error.reason}. Save it as UTF-8.") from None
    if len(documents) > 1:
        raise OptionError(f"{name}, line {documents[1].start_mark.line + 1}: a second YAML document. Keep one a file.")
    return documents[0] if documents else None


def _fault(data: bytes, error: yaml.MarkedYAMLError) -> str:
    """The line and the cause. The parser's own words seldom name the usual slips, and it may stop a line late."""
    stop = error.problem_mark.line + 1 if error.problem_mark else 1
    lines = data.decode(json.detect_encoding(data), "replace").splitlines()
    for number, line in list(enumerate(lines, 1))[max(0, stop - 3) : stop]:
        for pattern, cause in _SLIPS.items():
            if re.match(pattern, line):
                return f"line {number}: {cause}"
    return f"line {stop}: not valid YAML: {error.problem}."


def entries(name: str, node: yaml.Node | None, known: Collection[str]) -> list[tuple[str, str, yaml.Node]]:
    """The key, its place and its value for each entry of a mapping. `a-b` is the key `a_b`."""
    if node is None:
        return []
    if not isinstance(node, yaml.MappingNode):
        raise OptionError(f"{name}, line {node.start_mark.line + 1}: expected lines of `key: value`.")
    found = []
    for key_node, value in node.value:
        key, origin = str(key_node.value).replace("-", "_"), f"{name}, line {key_node.start_mark.line + 1}"
        if key not in known:
            raise OptionError(f"{origin}: unknown key `{key_node.value}`.{suggestion(key, known)}")
        found.append((key, origin, value))
    return found


def add_settings(settings: dict[str, Setting], name: str, node: yaml.Node | None, known: Collection[str]) -> None:
    for key, origin, value in entries(name, node, known):
        if key in settings:
            raise OptionError(f"`{key}` is set twice: in {settings[key].origin} and in {origin}. Keep one.")
        settings[key] = Setting(_plain(value, origin), origin)


def _plain(node: yaml.Node, origin: str, depth: int = 0) -> Any:
    """Scalars stay text, as on a command line, so that a folder named `no` or `010` keeps its name."""
    if depth > 2:
        raise OptionError(f"{origin}: the value is nested too deeply for an option.")
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, origin, depth + 1) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        return {str(key.value): _plain(value, origin, depth + 1) for key, value in node.value}
    return None if node.tag.endswith(":null") else node.value
