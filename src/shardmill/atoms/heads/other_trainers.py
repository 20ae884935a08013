"""The data settings with which trainers other than MACE load the labels of an output. Each is JSON, and so YAML too."""

import json

from shardmill.atoms.heads.training import Prepared
from shardmill.atoms.left_behind import stored_labels
from shardmill.atoms.plots import label_counts
from shardmill.formats.frames import FRAME_FORMATS


def other_trainers(prefix: str, prepared: Prepared) -> dict[str, str]:
    """The settings are for the training set. Those for the other sets differ only in the path."""
    results, stem = prepared.results, prefix + prepared.head.folder
    labels = {label for label, count in label_counts(results.scattered).items() if count}
    labels |= stored_labels(prepared.head.plan.keys, results.parsed)
    return {
        f"data_for_{trainer}": json.dumps(settings, ensure_ascii=False)
        for kind in map(FRAME_FORMATS.load, prepared.head.options.format)
        for trainer, settings in kind.trainer_settings(stem + kind.path_of("train"), labels).items()
    }
