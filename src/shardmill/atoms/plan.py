"""What the atoms flow settles before its first task. Each head goes through the stages by itself."""

import ast
import copy
import json
import math
import os
import re
import tempfile
from dataclasses import dataclass, replace
from typing import Any, cast

from ase.data import atomic_numbers, chemical_symbols

from shardmill.atoms.dataset_statistics import StatisticsRule
from shardmill.atoms.heads import Membership, check_config, errors_naming, membership, options_by_head, unused_settings
from shardmill.atoms.inputs import AGAINST, Input, plan_inputs
from shardmill.atoms.order import ChosenFilter, safe_name
from shardmill.atoms.split import SplitRule
from shardmill.errors import InputError
from shardmill.formats.frames import FRAME_FORMATS
from shardmill.frames.batch import symbols
from shardmill.options.atoms import AtomsOptions
from shardmill.options.declare import declared, shortened
from shardmill.options.train_config import FROM_THE_MODEL, TrainConfig
from shardmill.readers.frames.keys import Keys
from shardmill.runtime.run import Plan
from shardmill.steps.base import Measure
from shardmill.steps.choosing import chosen_steps
from shardmill.steps.drops import LISTING_PATTERN
from shardmill.steps.frames import FRAME_CHECKS, FRAME_STEPS
from shardmill.steps.frames.base import Check
from shardmill.steps.frames.subsets import MaxForce, OtherConfigTypes, OtherElements, Stride
from shardmill.storage import files
from shardmill.storage.publishing import manifest, origins
from shardmill.storage.publishing.output import Claim, holds_one_of
from shardmill.storage.workspace import Workspace

TRAINING_FILE = "train.yaml"
# The name under which an output keeps the hashes of the structures that it holds out.
VALIDATION_RECORD = "validation"
_WITHOUT_EFFECT = ("batch_size", "scaling", "heads")


@dataclass(frozen=True)
class Head:
    name: str
    # Where its files go under the prefix, with a closing slash. Empty for the head without a name.
    folder: str
    options: AtomsOptions
    inputs: list[Input]
    # The shards of --select_against.
    against: list[Input]
    keys: Keys
    # By role. Empty for the head without a name, which takes every frame.
    membership: dict[str, Membership]
    # The steps that drop frames, in order.
    filters: list[ChosenFilter]
    checks: list[Check]
    split: SplitRule
    statistics: StatisticsRule
    # `foundation` or `estimated`, where the trainer is to work out the E0s.
    trainer_energies: str
    type_weights: dict[str, float]
    # Where the list of held-out frames goes with a --work_dir.
    valid_indices_url: str
    # The sorted hashes of the structures that the last output held out.
    last_validation: bytes

    @property
    def roles(self) -> list[str]:
        return [each.role for each in self.inputs]

    @property
    def training(self) -> slice:
        """Which of the inputs are for training."""
        return slice(self.roles.count("train"))


@dataclass(frozen=True)
class AtomsPlan(Plan):
    heads: list[Head]
    # What precedes the name of a file in the trainer's settings.
    trainer_prefix: str
    config: TrainConfig | None


def plan_atoms(space: Workspace[AtomsOptions]) -> AtomsPlan:
    options = space.options
    config = TrainConfig.read(options.train_config, files.read_bytes) if options.train_config else None
    by_head = options_by_head(options, config)
    if config:
        check_config(config)
        space.warnings += unused_settings(options, config, list(by_head.values()))
    heads, taken = [], set[str]()
    for name in by_head:
        with errors_naming(name, config):
            heads.append(_plan_head(space, name, f"heads/{safe_name(name, taken)}/" if name else "", by_head, config))
    # The trainer cannot read from a store, so there the names hold for a copy of the output's folder.
    prefix = space.output.prefix
    return AtomsPlan(
        claim=_claim(heads, with_training_file=bool(config)),
        width=max(max(len(head.inputs), len(head.against)) for head in heads),
        heads=heads,
        trainer_prefix=prefix if files.is_local(prefix) else prefix.removeprefix(space.output.folder),
        config=config,
    )


def _plan_head(
    space: Workspace[AtomsOptions], name: str, folder: str, by_head: dict[str, AtomsOptions], config: TrainConfig | None
) -> Head:
    # The copy shares the lists of inputs and warnings.
    space = copy.copy(space)
    space.options, trainer_energies = _with_energies_settled(by_head[name], config, space.warnings)
    options, defaults = space.options, declared(AtomsOptions)
    if any(getattr(options, option) != defaults[option].default for option in _WITHOUT_EFFECT):
        space.warnings.append("--batch_size, --scaling and --heads have no effect, here as in mace_prepare_data.")
    chosen = {label: getattr(options, f"{label}_key") for label in Keys().chosen()}
    keys = Keys(**chosen, kept=_parse_kept_keys(options.keep_keys))
    for kind in options.format:
        FRAME_FORMATS.load(kind).require(f"--format {kind}", dict(keys.kept))
    statistics = StatisticsRule(
        options.r_max,
        _parse_atomic_numbers(options.atomic_numbers),
        parse_e0s(options.E0s),
        fit_energies=options.E0s.lower() == "average",
    )
    type_weights = _parse_type_weights(options.config_type_weights)
    checks = cast(list[Check], chosen_steps(FRAME_CHECKS, FRAME_CHECKS.names))
    filters = _filters(options, checks)
    type_map = tuple(_element("--type_map", name) for name in options.type_map)
    by_role = {"train": options.train_file, "valid": options.valid_file, "test": options.test_file}
    planned = plan_inputs(space, by_role | {AGAINST: options.select_against}, keys, type_map)
    inputs = [each for each in planned if each.role != AGAINST]
    is_split_by_file = options.split_by == "@file"
    indices = folder.partition("/")[2].replace("/", "_") + valid_indices_name(options)
    return Head(
        name=name,
        folder=folder,
        options=options,
        inputs=inputs,
        against=planned[len(inputs) :],
        keys=keys,
        membership={role: membership(name, role, by_head) for role in {each.role for each in inputs} if name},
        filters=filters,
        checks=checks,
        split=SplitRule(
            options.valid_fraction,
            options.seed,
            options.shuffle,
            options.split,
            is_split_by_file,
            bool(options.split_by) and not is_split_by_file,
        ),
        statistics=statistics,
        trainer_energies=trainer_energies,
        type_weights=type_weights,
        valid_indices_url=_outside_url(space, indices) if options.work_dir else "",
        last_validation=b"" if options.valid_file else origins.read_note(space.output, folder + VALIDATION_RECORD),
    )


def _with_energies_settled(
    options: AtomsOptions, config: TrainConfig | None, warnings: list[str]
) -> tuple[AtomsOptions, str]:
    """The options without the values of --E0s that only the trainer knows, and the value to pass on to it."""
    if (energies := options.E0s.lower()) in FROM_THE_MODEL:
        formats = map(FRAME_FORMATS.load, options.format)
        if energies == "estimated" and not any("in_memory" in kind.mace_supports for kind in formats):
            raise InputError("mace_run_train estimates E0s only from xyz files. Add extxyz to --format.")
        if options.compute_statistics:
            warnings.append(
                f"With E0s `{energies}`, no statistics.json is written, because the trainer would use the E0s "
                "in that file instead."
            )
        return replace(options, E0s="", compute_statistics=False), energies
    if config and config.trains_on_energies:
        options = replace(options, compute_statistics=True)
    # People write this for the trainer, which does not look at E0s if the file has isolated atoms.
    return replace(options, E0s="") if energies == "isolated" else options, ""


def _filters(options: AtomsOptions, checks: list[Check]) -> list[ChosenFilter]:
    """Those of the flags, then those of --steps, then those of --drop."""
    filters: list[ChosenFilter] = []
    if options.stride > 1:
        filters.append(ChosenFilter("--stride", Stride(every=options.stride)))
    if elements := sorted({_element("--elements", name) for name in options.elements}):
        filters.append(ChosenFilter("--elements", OtherElements(allowed=elements)))
    if options.config_types:
        filters.append(ChosenFilter("--config_types", OtherConfigTypes(allowed=sorted(set(options.config_types)))))
    if options.max_force:
        filters.append(ChosenFilter(f"--max_force {options.max_force:g}", MaxForce(limit=options.max_force)))
    for entry, step in zip(options.steps, chosen_steps(FRAME_STEPS, options.steps), strict=True):
        if not isinstance(step, Measure):
            raise InputError(f"--steps {entry}: a step of frames must be a Measure.")
        filters.append(ChosenFilter(f"--steps {entry}", step))
    in_order = sorted(checks, key=lambda check: not check.drops_first)
    return filters + [ChosenFilter(f"--drop {check.name}", check) for check in in_order if check.name in options.drop]


def valid_indices_name(options: AtomsOptions) -> str:
    return f"valid_indices_{options.seed}.txt"


def _claim(heads: list[Head], with_training_file: bool) -> Claim:
    """One pattern serves all heads, as it may have a named group, which cannot be repeated."""
    options, of_heads = heads[0].options, [head.options for head in heads]
    splits = ("train", "val", "test") if any(each.test_file for each in of_heads) else ("train", "val")
    sets = [(FRAME_FORMATS.load(name), split) for name in options.format for split in splits]
    names = [*(kind.pattern_of(split) for kind, split in sets), r"flagged\.tsv"]
    if any(each.compute_statistics for each in of_heads):
        names.append(r"statistics\.json")
    if not options.work_dir and not all(each.valid_file for each in of_heads):
        names.append(re.escape(valid_indices_name(options)))
    loaded = {kind.path_of(split): kind.loaded_names for kind, split in sets if kind.loaded_names}
    writes, folders = "|".join([*names, LISTING_PATTERN]), list(loaded)
    loads = "|".join(re.escape(folder) + within for folder, within in loaded.items()) or "(?!)"
    if heads[0].name:
        any_folder = "|".join(re.escape(head.folder) for head in heads)
        writes, loads = f"(?:{any_folder})(?:{writes})", f"(?:{any_folder})(?:{loads})"
        folders = [head.folder.removesuffix("/") for head in heads]
    return Claim(f"{writes}|{re.escape(TRAINING_FILE)}" if with_training_file else writes, loads, tuple(folders))


def _outside_url(space: Workspace[AtomsOptions], name: str) -> str:
    """Of the one file that a run may write outside its output.

    Raises now if the run could not write there in the end, or would replace a file of someone else's.
    """
    options, folder = space.options, files.absolute(space.options.work_dir).rstrip("/")
    url = f"{folder}/{name}"
    if options.valid_file:
        return url
    if files.is_local(url):
        try:
            os.makedirs(os.path.dirname(url), exist_ok=True)
            tempfile.TemporaryFile(dir=os.path.dirname(url)).close()
        except OSError as error:
            raise InputError(f"--work_dir {options.work_dir}: {error.strerror}. Choose another folder.") from None
    if files.exists(url) and not options.overwrite and not _is_ours(space, url, name):
        raise InputError(
            f"{url} already exists, and was not written for this output. Leave out --work_dir, choose another "
            "folder, or pass --overwrite to replace the file."
        )
    return url


def _is_ours(space: Workspace[AtomsOptions], url: str, name: str) -> bool:
    output = space.output
    earlier = manifest.read_whole(output.prefix + manifest.NAME) or manifest.read_whole(output.ledger)
    records = [manifest.outside_files_in_journal(output.prefix + manifest.JOURNAL)]
    records += [earlier.get("outside_files", {}), earlier["files"]] if earlier else []
    return holds_one_of(url, [record[name] for record in records if name in record])


# The options that MACE takes as Python literals, and the others that name elements or keys.

_ALWAYS_STORED = (
    "config_type",
    "config_weight",
    "Lattice",
    "Properties",
    "pbc",
    "species",
    "pos",
    "positions",
    "numbers",
)


def _parse_type_weights(text: str) -> dict[str, float]:
    weights = _literal("config_type_weights", text, dict, '{"Default": 1.0}')
    return {str(name): _number(f"--config_type_weights, {name}", weight) for name, weight in weights.items()}


def _parse_atomic_numbers(text: str) -> list[int] | None:
    if not text:
        return None
    return sorted({_element("--atomic_numbers", item) for item in _literal("atomic_numbers", text, list, "[1, 6, 8]")})


def parse_e0s(text: str) -> dict[int, float] | None:
    """The E0s that the option spells out; None for `average` and for none."""
    if not text or text.lower() == "average":
        return None
    if not text.lower().endswith(".json"):
        where, given = "--E0s", _literal("E0s", text, dict, "{1: -13.6}, `average` or a .json file")
    else:
        try:
            where, given = text, json.loads(files.read_bytes(text))
        except (FileNotFoundError, IsADirectoryError):
            raise InputError(f"--E0s {text}: no such file.") from None
        except ValueError as error:
            raise InputError(f"{text}, line {getattr(error, 'lineno', 1)}: not valid JSON: {error}.") from None
        except RecursionError:
            raise InputError(f"{text}: a value is nested too deeply.") from None
        if not isinstance(given, dict):
            raise InputError(f'{text}: expected an object such as {{"1": -13.6}}.')
    energies: dict[int, float] = {}
    for element, energy in given.items():
        if (number := _element(where, element)) in energies:
            raise InputError(f"{where}: {symbols([number])} has two energies. Keep one.")
        energies[number] = _number(f"{where}, {symbols([number])}", energy)
    return energies


def _parse_kept_keys(words: list[str]) -> tuple[tuple[str, str], ...]:
    """The name and the key for each word of --keep_keys."""
    kept: dict[str, str] = {}
    for word in words:
        name, _, key = word.partition("=")
        key = key or name
        if name in Keys().chosen():
            raise InputError(f"--keep_keys {word}: {name} is a label of MACE's own. Pass --{name}_key {key}.")
        if name in _ALWAYS_STORED or not re.fullmatch(r"\w[\w.+-]{0,99}", name, re.ASCII):
            raise InputError(
                f"--keep_keys: {shortened(name)} cannot be a label's name. Give it another, as NAME={key}."
            )
        if kept.setdefault(name, key) != key:
            raise InputError(f"--keep_keys: both {kept[name]} and {key} are to be stored as {name}. Rename one.")
    return tuple(sorted(kept.items()))


def _literal(flag: str, text: str, kind: type, example: str) -> Any:
    try:
        if isinstance(value := ast.literal_eval(text.strip()), kind):
            return value
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        pass
    raise InputError(f"--{flag}: expected a {kind.__name__} such as {example}; got {shortened(text)}.")


def _number(where: str, value: Any) -> float:
    try:
        if not isinstance(value, bool) and math.isfinite(number := float(value)):
            return number
    except (ValueError, TypeError, OverflowError):
        pass
    raise InputError(f"{where}: {shortened(value)} is not a finite number.")


def _element(where: str, value: object) -> int:
    text = str(value)
    number = int(text) if text.isdecimal() else atomic_numbers.get(text, -1)
    if not 0 <= number < len(chemical_symbols):
        raise InputError(f"{where}: {shortened(value)} is not an atomic number or a chemical symbol.")
    return number
