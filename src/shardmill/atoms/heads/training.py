"""What mace_run_train is to be given for an output: as train.yaml, or as a command."""

import json
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

import yaml

from shardmill.atoms import literals
from shardmill.atoms.checks.inputs import isolated_energies
from shardmill.atoms.heads.membership import UNNAMED
from shardmill.atoms.heads.plan import TRAINING_FILE, Head, HeadsPlan
from shardmill.atoms.places import Places
from shardmill.atoms.plots import label_counts
from shardmill.atoms.summary import AtomsResults
from shardmill.errors import InputError
from shardmill.formats.frames.ase_keys import MACE_KEYS
from shardmill.formats.frames.extxyz import XYZ_KEYS
from shardmill.options.train_config import DATA_KEYS, FILE_KEYS, LABEL_KEYS, REPLAY_HEAD, Section, TrainConfig

_SUFFIXES = {"hdf5": "", "extxyz": ".xyz", "aselmdb": "_lmdb"}
_REPLACED = (*DATA_KEYS, "statistics_file", "keep_isolated_atoms", "info_keys", "arrays_keys", "heads")
# The trainer would overrule these with a statistics_file.
_OWN_STATISTICS = {"mean", "std", "avg_num_neighbors", "compute_avg_num_neighbors"}
_UNKNOWN_ENERGIES = "E0S"
_MOST_LISTED = 20


@dataclass(frozen=True)
class Prepared:
    """One head, after its stages."""

    head: Head
    results: AtomsResults
    places: Places
    warnings: list[str]


def trainer_format(plan: HeadsPlan) -> str:
    """The first format of the output that MACE trains on correctly, if any.

    Its HDF5 loader gives every frame to the last head. A replay head does no harm, as it always comes first.
    """
    if plan.config and plan.config.replays and "extxyz" in plan.heads[0].options.format:
        return "extxyz"
    can_use_hdf5 = len(plan.heads) == 1 and plan.heads[0].trainer_energies != "estimated"
    return next((name for name in plan.heads[0].options.format if name != "hdf5" or can_use_hdf5), "")


def training_yaml(plan: HeadsPlan, prepared: list[Prepared]) -> str:
    """Empty without --train_config, or without a format to train on."""
    if not plan.config or not trainer_format(plan):
        return ""
    return yaml.safe_dump(_settings(plan, prepared), sort_keys=False, allow_unicode=True, width=1 << 30)


def training_command(plan: HeadsPlan, prepared: list[Prepared]) -> str:
    if not trainer_format(plan):
        return ""
    settings = {"config": plan.trainer_prefix + TRAINING_FILE} if plan.config else _settings(plan, prepared)
    flags = [(f"--{key}", _as_word(value)) for key, value in settings.items()]
    command = shlex.join(["mace_run_train", *(word for flag in flags for word in flag)])
    has_model = plan.config and "foundation_model" in plan.config.values
    if any(head.trainer_energies for head in plan.heads) and not has_model:
        return f"{command}  # add your --foundation_model"
    if any(_energies(plan, each) == _UNKNOWN_ENERGIES for each in prepared):
        remedy = f"replace {_UNKNOWN_ENERGIES} with a dict of E0s, or rerun with --E0s average --compute_statistics"
        return f"{command}  # {remedy}"
    return command


def refuse_merged_heads(prepared: Prepared) -> None:
    named = sorted({name or UNNAMED for shard in prepared.results.scattered for name in shard.facts["heads"]})
    if len(named) > 1 and not prepared.head.name:
        listed = named if len(named) <= _MOST_LISTED else [*named[:_MOST_LISTED], "..."]
        raise InputError(
            f"The frames name {len(named):,} heads, which MACE would train as one head with one table of E0s. To keep "
            f"them apart, pass --head_names {shlex.join(listed)}. To merge them on purpose, pass --head_key ''."
        )


def training_findings(plan: HeadsPlan) -> Iterator[str]:
    if not trainer_format(plan):
        yield (
            f"The heads {', '.join(head.name for head in plan.heads)} are written only as HDF5, so there is no "
            f"{TRAINING_FILE if plan.config else 'training command'}. From HDF5, mace_run_train gives every frame to "
            "the last head, without an error. Add extxyz or aselmdb to --format."
        )


def training_warnings(plan: HeadsPlan, prepared: Prepared) -> Iterator[str]:
    head = prepared.head
    if head.trainer_energies and isolated_energies(head.plan, prepared.results.parsed):
        yield (
            f"With E0s `{head.trainer_energies}`, the isolated atoms in the training file are not used. Given the "
            "original file, MACE would take its E0s from them. To do the same, leave E0s out."
        )
    if plan.config and head.options.test_file and trainer_format(plan) == "aselmdb":
        yield f"mace_run_train reads no test set from aselmdb, so {TRAINING_FILE} names none. Add extxyz to --format."
    if plan.config and plan.config.replays and trainer_format(plan) in ("hdf5", "aselmdb"):
        yield (
            "If your data is much smaller than the replay data, mace_run_train repeats it to balance the two, but only "
            "when it reads xyz files. To keep that, add extxyz to --format."
        )


def _as_word(value: object) -> str:
    """A mapping gets double quotes, which need no escapes inside the shell's single ones."""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else str(value)


def _settings(plan: HeadsPlan, prepared: list[Prepared]) -> Section:
    config, first = plan.config, prepared[0].head
    settings = {"name": "model"} | (_passed_through(config) if config else {}) | {"r_max": first.options.r_max}
    sections = {each.head.name or UNNAMED: _data_settings(plan, each) for each in prepared}
    if any("test_dir" in section for section in sections.values()):
        settings["multi_processed_test"] = True
    if not first.name and not (config and (_has_replay_data(config) or config.embeddings)):
        return settings | sections[UNNAMED]
    if config:
        ours = {name: _head_section(config, name, section, trainer_format(plan)) for name, section in sections.items()}
        sections = config.heads | ours
    return settings | {"heads": sections}


def _has_replay_data(config: TrainConfig) -> bool:
    return config.replays or REPLAY_HEAD in config.heads


def _passed_through(config: TrainConfig) -> Section:
    """The trainer reads the replay data by the data keys of the top level, so for its sake they stay."""
    replaced = (*FILE_KEYS, "statistics_file", "heads") if _has_replay_data(config) else _REPLACED
    return {key: value for key, value in config.values.items() if key not in replaced}


def _head_section(config: TrainConfig, name: str, data: Section, form: str) -> Section:
    """The head's own settings, with the keys of our files wherever the top level has others."""
    section = {key: value for key, value in config.heads.get(name, {}).items() if key not in _REPLACED} | data
    inherited = _passed_through(config)
    section |= {key: _stored_key(key.removesuffix("_key"), form) for key in LABEL_KEYS if key in inherited}
    if "config_type_weights" in inherited:
        # The frames' weights already include these.
        section["config_type_weights"] = "{}"
    for field, per in ("info_keys", "graph"), ("arrays_keys", "atom"):
        labels = [label for label, spec in config.embeddings.items() if spec.get("per") == per]
        if labels := [*labels, *config.mapped_keys(name, field)]:
            section[field] = {label: _stored_key(label, form) for label in labels}
    return section


def _stored_key(label: str, form: str) -> str:
    return (XYZ_KEYS if form == "extxyz" else MACE_KEYS).get(label, label)


def _data_settings(plan: HeadsPlan, prepared: Prepared) -> Section:
    form, results, stem = trainer_format(plan), prepared.results, plan.trainer_prefix + prepared.head.folder
    settings = {"train_file": f"{stem}train{_SUFFIXES[form]}", "valid_file": f"{stem}val{_SUFFIXES[form]}"}
    if len(results.order.facts["sets"]) > 2 and form != "aselmdb":
        settings["test_dir" if form == "hdf5" else "test_file"] = f"{stem}test{_SUFFIXES[form]}"
    if form == "extxyz" and label_counts(results.scattered)["dipole"]:
        # The one label whose key in our files is not the trainer's default.
        settings["dipole_key"] = _stored_key("dipole", form)
    if results.statistics.total and _suits_statistics_file(plan):
        return settings | {"statistics_file": f"{stem}statistics.json"}
    return settings | {"E0s": _energies(plan, prepared), "atomic_numbers": str(_elements(prepared))}


def _suits_statistics_file(plan: HeadsPlan) -> bool:
    """Of several such files the trainer takes the largest neighbour count, where from xyz it takes the mean."""
    if not (config := plan.config):
        return len(plan.heads) == 1
    keys = {key for section in (config.values, *config.heads.values()) for key in section}
    return len(plan.heads) == 1 and not _has_replay_data(config) and not keys & _OWN_STATISTICS


def _energies(plan: HeadsPlan, prepared: Prepared) -> str:
    """As text, which is all that the trainer takes within a head. It must list exactly the head's elements."""
    head, results, elements = prepared.head, prepared.results, _elements(prepared)
    if total := results.statistics.total:
        return total.facts["content"]["atomic_energies"]
    if head.trainer_energies:
        return head.trainer_energies
    if plan.config and not plan.config.trains_on_energies:
        # The trainer asks for E0s even though such a model has no use for them.
        return str(dict.fromkeys(elements, 0.0))
    known = isolated_energies(head.plan, results.parsed) or head.plan.statistics.energies or {}
    if known.keys() >= set(elements):
        return str({element: known[element] for element in elements})
    return "average" if not known and trainer_format(plan) == "extxyz" else _UNKNOWN_ENERGIES


def _elements(prepared: Prepared) -> list[int]:
    if total := prepared.results.statistics.total:
        return literals.elements(total.facts["content"]["atomic_numbers"]) or []
    found = {each["element"] for shard in prepared.results.scattered for each in shard.facts["elements"]}
    return prepared.head.plan.statistics.elements or sorted(found)
