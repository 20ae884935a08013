"""Heads are the data sets that one model learns side by side. Here are their names, options and frames."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import yaml

from shardmill.atoms.parsed import OTHER_HEADS, ParsedShard, Refusal
from shardmill.errors import InputError
from shardmill.options.atoms import AtomsOptions
from shardmill.options.declare import declared, suggestion
from shardmill.options.resolve import validate
from shardmill.options.train_config import DATA_KEYS, FILE_KEYS, STATISTICS_KEYS, TrainConfig, is_true
from shardmill.options.yaml_files import Setting, locate, refuse_repeated_keys
from shardmill.ragged import Array
from shardmill.storage import files
from shardmill.storage.cache import Receipt

# MACE's name for the head of a frame that names none.
UNNAMED = "Default"
# All that the trainer reads in a head. It ignores any other key there without a word.
_HEAD_KEYS = (
    *DATA_KEYS,
    *("test_dir", "statistics_file", "keep_isolated_atoms", "info_keys", "arrays_keys", "embedding_specs"),
    *STATISTICS_KEYS,
)


@dataclass(frozen=True)
class Membership:
    head: str
    # All heads that read these very files.
    readers: list[str]
    # Under `heads:`, a frame that names no head belongs to each head that reads it.
    takes_unnamed: bool


class UnknownHeadError(InputError):
    """The fault is in the frame, not in the head that happened to read it first."""


@contextmanager
def errors_naming(head: str, config: TrainConfig | None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if head and not isinstance(error, UnknownHeadError):
            remedy = _where_to_set(str(error), config, head) if config else ""
            raise InputError(f"Head {head}: {error}{remedy}") from None
        raise


def _where_to_set(message: str, config: TrainConfig, head: str) -> str:
    """A sentence for a message that names flags, since a flag applies to every head that lacks the key."""
    keys = [key for key in DATA_KEYS if key not in FILE_KEYS and re.search(rf"--{key}\b", message)]
    if not keys or head not in config.heads:
        return ""
    return f" For this head alone, set {' and '.join(keys)} under `{head}` in {config.origin('heads', head)}."


def options_by_head(options: AtomsOptions, config: TrainConfig | None) -> dict[str, AtomsOptions]:
    """A run that names no head has one, without a name."""
    if config and config.heads and options.head_names:
        raise InputError(f"--head_names cannot go with `heads` in {config.origin('heads')}. Keep one.")
    names = options.head_names or (list(config.own_heads) if config else [])
    if "" in names:
        raise InputError("A head's name cannot be empty.")
    return {name: _head_options(options, config, name) if config else options for name in names or [""]}


def _head_options(options: AtomsOptions, config: TrainConfig, name: str) -> AtomsOptions:
    settings = {key: Setting(getattr(options, key), "") for key in declared(AtomsOptions)}
    settings["keep_keys"] = Setting([*options.keep_keys, *config.kept_keys(name)], "")
    if "valid_file" in (own := config.head_settings(name)):
        # The options of the split are for the other heads.
        del settings["split_by"], settings["split"]
    return validate(AtomsOptions, settings | own)


def check_config(config: TrainConfig) -> None:
    # YAML keeps the last of two equal keys, so a head or a file would be lost.
    refuse_repeated_keys(config.file, config.document, among=(*FILE_KEYS, "heads"))
    _, heads = locate(config.file, config.document, ["heads"])
    if isinstance(heads, yaml.MappingNode):
        refuse_repeated_keys(config.file, heads, among=config.heads)
        for _, head in heads.value:
            refuse_repeated_keys(config.file, head, among=FILE_KEYS)
    if config.replays and config.values.get("E0s") == "average":
        raise InputError(
            f"{config.origin('E0s')}: mace_run_train refuses `E0s: average` when it fine-tunes with replay data. Give "
            "the energies of isolated atoms, use `E0s: estimated`, or set `multiheads_finetuning: false`."
        )


def unused_settings(options: AtomsOptions, config: TrainConfig, heads: list[AtomsOptions]) -> Iterator[str]:
    if unread := [each for each in options.input_patterns if not any(each in head.input_patterns for head in heads)]:
        yield f"These files are not read, because each head names files of its own: {', '.join(unread)}."
    if config.heads and "test_file" in config.values:
        yield f"{config.origin('test_file')}: as in MACE, a test_file beside `heads` is not read. Move it into a head."
    for path, section in [((), config.values), *((("heads", name), head) for name, head in config.own_heads.items())]:
        if "statistics_file" in section:
            yield (
                f"{config.origin(*path, 'statistics_file')}: statistics_file is not read. "
                "The statistics are computed from the data."
            )
        if is_true(section.get("keep_isolated_atoms")):
            yield (
                f"{config.origin(*path, 'keep_isolated_atoms')}: keep_isolated_atoms has no effect. "
                "Isolated atoms give the E0s, and are not written."
            )
    for name, head in config.own_heads.items():
        for key in (key for key in head if key not in _HEAD_KEYS):
            yield (
                f"{config.origin('heads', name, key)}: `{key}` has no effect in a head, here or in mace_run_train."
                f"{suggestion(str(key), _HEAD_KEYS)}"
            )


def membership(name: str, role: str, chosen: dict[str, AtomsOptions]) -> Membership:
    patterns = {head: sorted(map(files.absolute, getattr(each, f"{role}_file"))) for head, each in chosen.items()}
    readers = [head for head in chosen if patterns[head] == patterns[name]]
    return Membership(name, readers, takes_unnamed=not chosen[name].head_names)


def of_other_heads(heads: Array, rule: Membership) -> tuple[Array, Refusal]:
    """Which frames belong to other heads, and the first that belongs to none."""
    names = np.where(heads == b"", UNNAMED.encode(), heads)
    is_own = (names == rule.head.encode()) | ((names == UNNAMED.encode()) & rule.takes_unnamed)
    if len(unknown := np.flatnonzero(~is_own & ~np.isin(names, [name.encode() for name in rule.readers]))):
        return ~is_own, {"row": int(unknown[0]), "cause": _unknown_head(heads[unknown[0]].decode(), rule)}
    return ~is_own, {}


def _unknown_head(named: str, rule: Membership) -> str:
    known = ", ".join(f"`{name}`" for name in rule.readers)
    if rule.takes_unnamed:
        return (
            f"unknown head `{named}`. The heads that read this file are: {known}. Correct the frame, list the file "
            f"under a head named {named} too, or pass --head_key '' to ignore the frames' own heads, as MACE does."
        )
    cause = f"unknown head `{named}`" if named else "the frame names no head"
    if any(named in name.split(",") for name in rule.readers):
        return f"{cause}. --head_names has: {known}. Separate the names with spaces, not commas."
    return f"{cause}. --head_names has: {known}. Correct the frame, or add {named or UNNAMED} to --head_names."


def as_seen_by(rule: Membership, parsed: ParsedShard, marked: Receipt[Refusal]) -> ParsedShard:
    """The shard with the other heads' frames marked, and without their isolated atoms."""
    facts, is_other = parsed.facts.copy(), marked[OTHER_HEADS]
    if rule.head != rule.readers[0] and (is_other.any() or not rule.takes_unnamed):
        # A broken frame's head is not known, so the first head counts it.
        facts["dropped"], facts["first_dropped"] = {}, []
    facts["isolated"] = [{**atom, "head": rule.head} for atom in facts["isolated"] if not is_other[atom["row"]]]
    return replace(parsed, facts=facts, blobs=parsed.blobs | (marked.blobs if is_other.any() else {}))
