"""YAML files of options, read with the line of each key."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import yaml

from shardmill.errors import InputError
from shardmill.options.declare import suggestion

# The deepest real value is an option's, inside the jobs file.
_MAX_DEPTH = 8
# A few lines of aliases that refer to aliases can stand for gigabytes.
_MAX_CHARACTERS_FROM_ALIASES = 2_000_000


@dataclass(frozen=True)
class Setting:
    value: Any
    origin: str


class _Loader(yaml.SafeLoader):
    """Applies `<<:` merges to the nodes themselves, which know their lines."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        written = [(key, value) for key, value in node.value if not key.tag.endswith(":merge")]
        self.flatten_mapping(node)
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(problem="a list or mapping is used as a key", problem_mark=key.start_mark)
        merged = {_option_name(key): (key, value) for key, value in node.value}
        for key, _ in written:
            merged.pop(_option_name(key), None)
        node.value = [*merged.values(), *written]
        return node


def read_document(name: str, read_file: Callable[[str], bytes], flag: str = "") -> yaml.Node | None:
    try:
        data = read_file(name)
    except OSError as error:
        raise InputError(f"{flag} {name}: {error.strerror or 'no such file'}.".lstrip()) from None
    return compose(name, data)


def compose(name: str, data: bytes) -> yaml.Node | None:
    """The file's one document, or None if it is empty."""
    try:
        documents = [node for node in yaml.compose_all(data, _Loader) if not is_null(node)]
        size = sum(map(_expanded_size, documents))
    except yaml.MarkedYAMLError as error:
        raise InputError(_syntax_message(name, error)) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise InputError(f"{name}, line {line}: not valid YAML: {error.reason}. Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{name}: a value is nested too deeply, or contains itself through an alias.") from None
    if size > len(data) + _MAX_CHARACTERS_FROM_ALIASES:
        raise InputError(f"{name}: its aliases expand to more than {_MAX_CHARACTERS_FROM_ALIASES:,} characters.")
    if len(documents) > 1:
        raise InputError(f"{_origin(name, documents[1])}: a second YAML document. Keep one per file.")
    return documents[0] if documents else None


def _syntax_message(name: str, error: yaml.MarkedYAMLError) -> str:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    message = f"{name}, line {line}: not valid YAML: {error.problem}"
    if error.context and error.context_mark:
        # The mistake is often where the unfinished construct began.
        return f"{message} ({error.context} in line {error.context_mark.line + 1})."
    return f"{message}."


def _expanded_size(document: yaml.Node) -> int:
    """About how many characters the document would have with every alias written out."""

    @cache
    def size(node: yaml.Node) -> int:
        if isinstance(node, yaml.MappingNode):
            return 1 + sum(size(key) + size(value) for key, value in node.value)
        if isinstance(node, yaml.SequenceNode):
            return 1 + sum(size(item) for item in node.value)
        return 1 + len(node.value)

    return size(document)


def entries(name: str, node: yaml.Node | None, known: Collection[str]) -> dict[str, Setting]:
    """The node of each value in a mapping whose keys must be among `known`, with its key's file and line."""
    if node is None or is_null(node):
        return {}
    if not isinstance(node, yaml.MappingNode):
        raise InputError(f"{_origin(name, node)}: expected lines of `key: value`.")
    found: dict[str, Setting] = {}
    for key, value in node.value:
        if _option_name(key) not in known:
            raise InputError(f"{_origin(name, key)}: unknown key `{key.value}`.{suggestion(key.value, known)}")
        _set_once(found, _option_name(key), Setting(value, _origin(name, key)))
    return found


def add_settings(settings: dict[str, Setting], name: str, node: yaml.Node | None, known: Collection[str]) -> None:
    for key, written in entries(name, node, known).items():
        _set_once(settings, key, Setting(plain_value(name, written.value), written.origin))


def plain_value(name: str, node: yaml.Node, depth: int = 0) -> Any:
    """Scalars stay text, as on a command line, so that a folder named `no` or `010` keeps its name."""
    if depth > _MAX_DEPTH:
        raise InputError(f"{_origin(name, node)}: the value is nested too deeply for an option.")
    if isinstance(node, yaml.SequenceNode):
        return [plain_value(name, item, depth + 1) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        refuse_repeated_keys(name, node, among={key.value for key, _ in node.value})
        return {key.value: plain_value(name, value, depth + 1) for key, value in node.value}
    return None if is_null(node) else node.value


def locate(name: str, document: yaml.Node, path: Sequence[str]) -> tuple[str, yaml.Node | None]:
    """The file and line, and the node, at a path of keys. An absent key gets the line of its mapping."""
    origin, node = _origin(name, document), document
    for step in path:
        by_key = {key.value: (key, value) for key, value in node.value}
        if step not in by_key:
            return origin, None
        key, node = by_key[step]
        origin = _origin(name, key)
    return origin, node


def refuse_repeated_keys(name: str, node: yaml.Node, among: Collection[str]) -> None:
    seen: dict[str, Setting] = {}
    for key, value in node.value if isinstance(node, yaml.MappingNode) else []:
        if key.value in among:
            _set_once(seen, key.value, Setting(value, _origin(name, key)))


def _set_once(settings: dict[str, Setting], key: str, setting: Setting) -> None:
    if key in settings:
        raise InputError(f"`{key}` is set twice: in {settings[key].origin} and in {setting.origin}. Keep one.")
    settings[key] = setting


def _option_name(key: yaml.Node) -> str:
    return str(key.value).replace("-", "_")


def _origin(name: str, node: yaml.Node) -> str:
    return f"{name}, line {node.start_mark.line + 1}"


def is_null(node: yaml.Node) -> bool:
    return node.tag.endswith(":null")
