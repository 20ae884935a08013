"""The data settings with which trainers other than MACE load the labels of an output. Each is JSON, and so YAML too."""

import json
from typing import Any

from shardmill.atoms.heads.training import Prepared
from shardmill.atoms.left_behind import stored_labels
from shardmill.atoms.plots import label_counts
from shardmill.formats.extxyz.spelling import XYZ_KEYS

# Its `dipole` is per atom, so it has no field for that of a frame.
_NEQUIP_FIELDS = {
    "energy": "total_energy",
    "forces": "forces",
    "stress": "stress",
    "virials": "virial",
    "charges": "charges",
    "total_charge": "charge",
    "total_spin": "spin",
}
_FAIRCHEM_KEYS = {"total_charge": "charge", "total_spin": "spin"}


def other_trainers(prefix: str, prepared: Prepared) -> dict[str, str]:
    """The settings are for the training set. Those for the other sets differ only in the path."""
    results, formats, stem = prepared.results, prepared.head.options.format, f"{prefix}{prepared.head.folder}train"
    labels = {label for label, count in label_counts(results.scattered).items() if count}
    labels |= stored_labels(prepared.head.plan.keys, results.parsed)
    settings: dict[str, Any] = {}
    if "extxyz" in formats:
        mapping = {XYZ_KEYS.get(label, label): field for label, field in _NEQUIP_FIELDS.items() if label in labels}
        settings["NequIP"] = {"file_path": f"{stem}.xyz", "key_mapping": mapping}
        if "energy" in labels:
            settings["metatrain"] = _metatrain(f"{stem}.xyz", labels)
    if "aselmdb" in formats:
        keys = [key for label, key in _FAIRCHEM_KEYS.items() if label in labels]
        settings["fairchem"] = {"src": f"{stem}_lmdb", "a2g_args": {"r_data_keys": keys}}
    return {f"data_for_{trainer}": json.dumps(each, ensure_ascii=False) for trainer, each in settings.items()}


def _metatrain(file: str, labels: set[str]) -> dict[str, Any]:
    """It takes a stress or a virial, but not both."""
    tensor = {"stress": "stress"} if "stress" in labels else {"virial": "virials"}
    gradients = {name: {"key": XYZ_KEYS[of]} for name, of in ({"forces": "forces"} | tensor).items() if of in labels}
    energy = {"key": XYZ_KEYS["energy"], "unit": "eV", "forces": False, "stress": False} | gradients
    return {"systems": {"read_from": file, "length_unit": "angstrom"}, "targets": {"energy": energy}}
