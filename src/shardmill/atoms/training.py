"""How to train on an output: train.yaml or a command for mace_run_train, and the data settings of other trainers."""

import json
import shlex
from collections.abc import Iterator, Mapping

import yaml

from shardmill.atoms.findings import PreparedHead
from shardmill.atoms.heads import UNNAMED
from shardmill.atoms.input_checks import further_labels_stored
from shardmill.atoms.parsed import isolated_energies
from shardmill.atoms.plan import TRAINING_FILE, AtomsPlan
from shardmill.atoms.plots import label_counts
from shardmill.errors import InputError
from shardmill.formats.frames import FRAME_FORMATS
from shardmill.formats.frames.base import FrameFormat, TrainerData
from shardmill.options.train_config import (
    DATA_KEYS,
    FILE_KEYS,
    LABEL_KEYS,
    REPLAY_HEAD,
    STATISTICS_KEYS,
    Section,
    TrainConfig,
)

_REPLACED = (*DATA_KEYS, "statistics_file", "keep_isolated_atoms", "info_keys", "arrays_keys", "heads")
_UNKNOWN_ENERGIES = "E0S"
_MOST_LISTED = 20
_SET_KEYS = {"train_file": "train", "valid_file": "val"}
_TEST_KEYS = ("test_dir", "test_file")


def _formats(plan: AtomsPlan) -> list[type[FrameFormat]]:
    return list(map(FRAME_FORMATS.load, plan.heads[0].options.format))


def _trainer_format(plan: AtomsPlan) -> type[FrameFormat] | None:
    """The first format of the output that MACE trains on correctly, or the best one for replay.

    A replay head does not count as another head, as it always comes first.
    """
    needs = (
        {"training", "heads"} if len(plan.heads) > 1 or plan.heads[0].trainer_energies == "estimated" else {"training"}
    )
    usable = [kind for kind in _formats(plan) if needs <= set(kind.mace_supports)]
    if plan.config and plan.config.replays:
        usable.sort(key=lambda kind: "in_memory" not in kind.mace_supports)
    return usable[0] if usable else None


def other_trainers(plan: AtomsPlan, prepared: PreparedHead) -> dict[str, str]:
    """As JSON, and so as YAML too."""
    labels = {label for label, count in label_counts(prepared.scattered).items() if count}
    labels |= further_labels_stored(prepared.head.keys, prepared.parsed)
    stem, settings = plan.trainer_prefix + prepared.head.folder, dict[str, object]()
    for kind in _formats(plan) if labels else []:
        valid = stem + kind.path_of("val") if "val" in prepared.order.facts["sets"] else ""
        settings |= kind.trainer_settings(TrainerData(stem + kind.path_of("train"), valid, labels, _present(prepared)))
    return {f"data_for_{trainer}": json.dumps(own, ensure_ascii=False) for trainer, own in settings.items()}


def training_yaml(plan: AtomsPlan, prepared: list[PreparedHead]) -> str:
    """Empty without --train_config, or without a format to train on."""
    if not plan.config or not (kind := _trainer_format(plan)):
        return ""
    return yaml.safe_dump(_settings(plan, prepared, kind), sort_keys=False, allow_unicode=True, width=1 << 30)


def training_command(plan: AtomsPlan, prepared: list[PreparedHead]) -> str:
    if not (kind := _trainer_format(plan)) or not any(any(label_counts(each.scattered).values()) for each in prepared):
        return ""
    settings = {"config": plan.trainer_prefix + TRAINING_FILE} if plan.config else _settings(plan, prepared, kind)
    flags = [(f"--{key}", _as_word(value)) for key, value in settings.items()]
    command = shlex.join(["mace_run_train", *(word for flag in flags for word in flag)])
    has_model = plan.config and "foundation_model" in plan.config.values
    if any(head.trainer_energies for head in plan.heads) and not has_model:
        return f"{command}  # add your --foundation_model"
    if any(_energies(plan, each, kind) == _UNKNOWN_ENERGIES for each in prepared):
        remedy = f"replace {_UNKNOWN_ENERGIES} with a dict of E0s, or rerun with --E0s average --compute_statistics"
        return f"{command}  # {remedy}"
    if "in_memory" not in kind.mace_supports and any("val" not in each.order.facts["sets"] for each in prepared):
        return f"{command}  # add a --valid_file, since MACE holds out frames only from xyz"
    return command


def refuse_merged_heads(prepared: PreparedHead) -> None:
    named = sorted({name or UNNAMED for shard in prepared.scattered for name in shard.facts["heads"]})
    if len(named) > 1 and not prepared.head.name:
        listed = named if len(named) <= _MOST_LISTED else [*named[:_MOST_LISTED], "..."]
        raise InputError(
            f"The frames name {len(named):,} heads, which MACE would train as one head with one table of E0s. To keep "
            f"them apart, pass --head_names {shlex.join(listed)}. To merge them on purpose, pass --head_key ''."
        )


def training_findings(plan: AtomsPlan) -> Iterator[str]:
    if not _trainer_format(plan) and any(kind.mace_supports for kind in _formats(plan)):
        yield (
            f"The heads {', '.join(head.name for head in plan.heads)} are written only as HDF5, so there is no "
            f"{TRAINING_FILE if plan.config else 'training command'}. From HDF5, mace_run_train gives every frame to "
            "the last head, without an error. Add extxyz or aselmdb to --format."
        )


def training_warnings(plan: AtomsPlan, prepared: PreparedHead) -> Iterator[str]:
    head, kind = prepared.head, _trainer_format(plan)
    if head.trainer_energies and isolated_energies(prepared.parsed[head.training]):
        yield (
            f"With E0s `{head.trainer_energies}`, the isolated atoms in the training file are not used. Given the "
            "original file, MACE would take its E0s from them. To do the same, leave E0s out."
        )
    if not plan.config or not kind:
        return
    if head.options.test_file and not any(key in kind.mace_supports for key in _TEST_KEYS):
        yield f"mace_run_train reads no test set from aselmdb, so {TRAINING_FILE} names none. Add extxyz to --format."
    if plan.config.replays and "in_memory" not in kind.mace_supports:
        yield (
            "If your data is much smaller than the replay data, mace_run_train repeats it to balance the two, but only "
            "when it reads xyz files. To keep that, add extxyz to --format."
        )


def _as_word(value: object) -> str:
    """A mapping gets double quotes, which need no escapes inside the shell's single ones."""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else str(value)


def _settings(plan: AtomsPlan, prepared: list[PreparedHead], kind: type[FrameFormat]) -> Section:
    config, first = plan.config, prepared[0].head
    settings = {"name": "model"} | (_passed_through(config) if config else {}) | {"r_max": first.options.r_max}
    sections = {each.head.name or UNNAMED: _data_settings(plan, each, kind) for each in prepared}
    if any("test_dir" in section for section in sections.values()):
        settings["multi_processed_test"] = True
    if not first.name and not (config and (_has_replay_data(config) or config.embeddings)):
        return settings | sections[UNNAMED]
    if config:
        ours = {name: _head_section(config, name, section, kind.keys) for name, section in sections.items()}
        sections = config.heads | ours
    return settings | {"heads": sections}


def _has_replay_data(config: TrainConfig) -> bool:
    return config.replays or REPLAY_HEAD in config.heads


def _passed_through(config: TrainConfig) -> Section:
    """The trainer reads the replay data by the data keys of the top level, so for its sake they stay."""
    replaced = (*FILE_KEYS, "statistics_file", "heads") if _has_replay_data(config) else _REPLACED
    return {key: value for key, value in config.values.items() if key not in replaced}


def _head_section(config: TrainConfig, name: str, data: Section, keys: Mapping[str, str]) -> Section:
    """The head's own settings, with the keys of our files wherever the top level has others."""
    section = {key: value for key, value in config.heads.get(name, {}).items() if key not in _REPLACED} | data
    inherited = _passed_through(config)
    labels = [key.removesuffix("_key") for key in LABEL_KEYS if key in inherited]
    section |= {f"{label}_key": keys.get(label, label) for label in labels}
    if "config_type_weights" in inherited:
        # The frames' weights already include these.
        section["config_type_weights"] = "{}"
    for field, per in ("info_keys", "graph"), ("arrays_keys", "atom"):
        labels = [label for label, spec in config.embeddings.items() if spec.get("per") == per]
        if labels := [*labels, *config.mapped_keys(name, field)]:
            section[field] = {label: keys.get(label, label) for label in labels}
    return section


def _data_settings(plan: AtomsPlan, prepared: PreparedHead, kind: type[FrameFormat]) -> Section:
    stem = plan.trainer_prefix + prepared.head.folder
    sets = prepared.order.facts["sets"]
    settings = {key: stem + kind.path_of(name) for key, name in _SET_KEYS.items() if name in sets}
    if sets.keys() - _SET_KEYS.values():
        settings |= {key: stem + kind.path_of("test") for key in _TEST_KEYS if key in kind.mace_supports}
    # The one label whose key may not be the trainer's default.
    if "dipole" in kind.keys and label_counts(prepared.scattered)["dipole"]:
        settings["dipole_key"] = kind.keys["dipole"]
    if prepared.statistics and _suits_statistics_file(plan):
        return settings | {"statistics_file": f"{stem}statistics.json"}
    return settings | {"E0s": _energies(plan, prepared, kind), "atomic_numbers": str(_elements(prepared))}


def _suits_statistics_file(plan: AtomsPlan) -> bool:
    """Of several such files the trainer takes the largest neighbour count, where from xyz it takes the mean."""
    if not (config := plan.config):
        return len(plan.heads) == 1
    keys = {key for section in (config.values, *config.heads.values()) for key in section}
    return len(plan.heads) == 1 and not _has_replay_data(config) and keys.isdisjoint(STATISTICS_KEYS)


def _energies(plan: AtomsPlan, prepared: PreparedHead, kind: type[FrameFormat]) -> str:
    """As text, which is all that the trainer takes within a head. It must list exactly the head's elements."""
    head, elements = prepared.head, _elements(prepared)
    if total := prepared.statistics:
        return total.facts["content"]["atomic_energies"]
    if head.trainer_energies:
        return head.trainer_energies
    if plan.config and not plan.config.trains_on_energies:
        # The trainer asks for E0s even though such a model has no use for them.
        return str(dict.fromkeys(elements, 0.0))
    known = isolated_energies(prepared.parsed[head.training]) or head.statistics.energies or {}
    if known.keys() >= set(elements):
        return str({element: known[element] for element in elements})
    return "average" if not known and "in_memory" in kind.mace_supports else _UNKNOWN_ENERGIES


def _elements(prepared: PreparedHead) -> list[int]:
    if total := prepared.statistics:
        return list(json.loads(total.facts["content"]["atomic_numbers"]))
    return prepared.head.statistics.elements or _present(prepared)


def _present(prepared: PreparedHead) -> list[int]:
    return sorted({element for shard in prepared.scattered for element, _, _ in shard.facts["elements"]})
