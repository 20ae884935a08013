"""A YAML file of mace_run_train's: which of its keys are about the data, and what they say as our options."""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import yaml

from shardmill.errors import InputError
from shardmill.options.declare import shortened
from shardmill.options.yaml_files import Setting, compose, locate

_LABELS = (
    *("energy", "forces", "stress", "virials", "dipole", "charges", "polarizability", "head"),
    *("total_charge", "total_spin", "elec_temp", "magmom", "magforces"),
)
LABEL_KEYS = tuple(f"{label}_key" for label in _LABELS)
FILE_KEYS = ("train_file", "valid_file", "test_file")
# Each is the name of an option too, and may stand at the top level or in a head.
DATA_KEYS = (*FILE_KEYS, "valid_fraction", "E0s", "atomic_numbers", "config_type_weights", *LABEL_KEYS)
# The trainer would overrule these with a statistics_file.
STATISTICS_KEYS = ("mean", "std", "avg_num_neighbors", "compute_avg_num_neighbors")
# The trainer fills this head with data for replay, which it chooses itself.
REPLAY_HEAD = "pt_head"
# Values of E0s that take a foundation model to work out.
FROM_THE_MODEL = ("foundation", "estimated")
# For these foundation models, the trainer fetches replay data without being given a pt_train_file.
_WITH_OWN_REPLAY_DATA = ("small", "medium", "large")
_MODELS_WITHOUT_ENERGIES = ("AtomicDipolesMACE", "AtomicDielectricMACE")

Section = dict[str, Any]


@dataclass(frozen=True)
class TrainConfig:
    file: str
    document: yaml.Node
    # Typed as the trainer's own YAML parser types them, without the keys that have no value.
    values: Section

    @classmethod
    def read(cls, file: str, read_file: Callable[[str], bytes]) -> Self:
        try:
            data = read_file(file)
        except OSError as error:
            raise InputError(f"--train_config {file}: {error.strerror or 'no such file'}.") from None
        document = compose(file, data)
        if not isinstance(document, yaml.MappingNode):
            raise InputError(f"{file}, line 1: expected lines of `key: value`, as mace_run_train --config takes.")
        try:
            values: Section = next(filter(None, yaml.safe_load_all(data)), {})
        except (yaml.YAMLError, ValueError) as error:
            raise InputError(f"{file}: not valid YAML: {' '.join(str(error).split())}.") from None
        return cls(file, document, _given(values))

    @property
    def heads(self) -> dict[str, Section]:
        return self._sections("heads")

    @property
    def own_heads(self) -> dict[str, Section]:
        heads = {name: head for name, head in self.heads.items() if name != REPLAY_HEAD}
        if self.heads and not heads:
            raise InputError(f"{self.origin('heads')}: heads: expected a head besides {REPLAY_HEAD}.")
        return heads

    @property
    def embeddings(self) -> dict[str, Section]:
        return self._sections("embedding_specs")

    @property
    def replays(self) -> bool:
        """Whether the trainer adds a head with data that the foundation model was trained on."""
        has_data = "pt_train_file" in self.values or self.values.get("foundation_model") in _WITH_OWN_REPLAY_DATA
        return has_data and is_true(self.values.get("multiheads_finetuning", True))

    @property
    def trains_on_energies(self) -> bool:
        return self.values.get("model") not in _MODELS_WITHOUT_ENERGIES

    def settings(self, given: Mapping[str, Any]) -> dict[str, Setting]:
        """What the top level says. `given` holds the options that override it."""
        heads = self.own_heads
        # Beside `heads`, the trainer ignores a test_file.
        keys = [
            key for key in (*DATA_KEYS, "seed", "r_max") if key in self.values and (key != "test_file" or not heads)
        ]
        settings = {key: Setting(self.values[key], self.origin(key)) for key in keys}
        # The trainer shuffles by itself. Given the frames in its own order, it draws the same batches as from xyz.
        settings["shuffle"] = Setting(False, self.file)
        settings |= _label_settings(self._embedding_keys(), self.origin("embedding_specs"))
        if heads and "train_file" not in settings and not given.get("train_file"):
            if lacking := [name for name, head in heads.items() if "train_file" not in head]:
                raise InputError(f"{self.origin('heads', lacking[0])}: the head {lacking[0]} has no train_file.")
            files = [file for head in heads.values() for file in _listed(head["train_file"])]
            settings["train_file"] = Setting(files, self.origin("heads"))
        energies = given.get("E0s") or self.values.get("E0s")
        is_estimated = any(str(head.get("E0s", energies)).lower() == "estimated" for head in heads.values() or [{}])
        if len(heads) > 1 or is_estimated or given.get("head_names") or self.replays:
            # From HDF5, the trainer cannot tell heads apart, estimate E0s, or balance the data against replay data.
            settings["format"] = Setting("extxyz", self.file)
        return settings

    def head_settings(self, name: str) -> dict[str, Setting]:
        head = self.heads.get(name, {})
        settings = {key: Setting(head[key], self.origin("heads", name, key)) for key in DATA_KEYS if key in head}
        return settings | _label_settings(self._keys_of_head(name), self.origin("heads", name))

    def kept_keys(self, name: str) -> list[str]:
        """The words of --keep_keys for the labels of a head that have no option of their own."""
        keys = self._embedding_keys() | self._keys_of_head(name)
        return [f"{label}={key}" for label, key in keys.items() if label not in _LABELS]

    def mapped_keys(self, name: str, field: str) -> Section:
        """A head's `info_keys` or `arrays_keys`: the key of each label."""
        return self._mapping(self.heads.get(name, {}).get(field, {}), "heads", name, field)

    def origin(self, *path: str) -> str:
        """Where the trainer takes a mapping, it also takes the text of one, which has no lines of its own."""
        origin, node = locate(self.file, self.document, path[:1])
        for depth in range(2, len(path) + 1):
            if isinstance(node, yaml.MappingNode):
                origin, node = locate(self.file, self.document, path[:depth])
        return origin

    def _embedding_keys(self) -> Section:
        """An embedding of the total spin, say, that names no key is read by total_spin_key."""
        of_labels = {label: self.values.get(f"{label}_key", label) for label in _LABELS}
        return {name: spec.get("key", of_labels.get(name, name)) for name, spec in self.embeddings.items()}

    def _keys_of_head(self, name: str) -> Section:
        return self.mapped_keys(name, "info_keys") | self.mapped_keys(name, "arrays_keys")

    def _sections(self, key: str) -> dict[str, Section]:
        sections = self._mapping(self.values.get(key, {}), key)
        return {name: _given(self._mapping(section or {}, key, name)) for name, section in sections.items()}

    def _mapping(self, value: object, *path: str) -> Section:
        try:
            mapping = ast.literal_eval(value.strip()) if isinstance(value, str) else value
        except (ValueError, SyntaxError, TypeError, RecursionError):
            mapping = None
        if not isinstance(mapping, dict):
            raise InputError(f"{self.origin(*path)}: {path[-1]}: expected a mapping; got {shortened(value)}.")
        return {str(key): item for key, item in mapping.items()}


def is_true(value: object) -> bool:
    """As the trainer reads a switch."""
    return str(value).lower() in ("true", "t", "yes", "y", "1")


def _label_settings(keys: Section, origin: str) -> dict[str, Setting]:
    return {f"{label}_key": Setting(key, origin) for label, key in keys.items() if label in _LABELS}


def _given(section: Section) -> Section:
    return {key: value for key, value in section.items() if value is not None}


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]
