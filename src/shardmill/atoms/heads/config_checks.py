"""What is wrong with a --train_config, or has no effect, as far as the file alone shows."""

import re
from collections.abc import Iterator

import yaml

from shardmill.errors import InputError
from shardmill.options.atoms import AtomsOptions
from shardmill.options.declare import suggestion
from shardmill.options.train_config import DATA_KEYS, FILE_KEYS, TrainConfig, is_true
from shardmill.options.yaml_files import locate, refuse_repeated_keys

# All that the trainer reads in a head. It ignores any other key there without a word.
_HEAD_KEYS = (
    *DATA_KEYS,
    *("test_dir", "statistics_file", "keep_isolated_atoms", "info_keys", "arrays_keys", "embedding_specs"),
    *("mean", "std", "avg_num_neighbors", "compute_avg_num_neighbors"),
)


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


def where_to_set(message: str, config: TrainConfig, head: str) -> str:
    """A sentence for a message that names flags, since a flag applies to every head that lacks the key."""
    keys = [key for key in DATA_KEYS if key not in FILE_KEYS and re.search(rf"--{key}\b", message)]
    if not keys or head not in config.heads:
        return ""
    return f" For this head alone, set {' and '.join(keys)} under `{head}` in {config.origin('heads', head)}."
