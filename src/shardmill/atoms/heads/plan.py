"""The heads of a run, each with its own options and plan. A run that names none has one, without a name."""

import copy
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from shardmill.atoms.heads.config_checks import check_config, unused_settings, where_to_set
from shardmill.atoms.heads.membership import Membership, UnknownHeadError
from shardmill.atoms.plan import AtomsPlan, claim_for, plan_atoms
from shardmill.atoms.split import safe_name
from shardmill.errors import InputError
from shardmill.options.atoms import AtomsOptions
from shardmill.options.declare import declared
from shardmill.options.resolve import validate
from shardmill.options.train_config import FROM_THE_MODEL, TrainConfig
from shardmill.options.yaml_files import Setting
from shardmill.runtime.plan import Plan
from shardmill.storage import files
from shardmill.storage.publishing.output import Claim
from shardmill.storage.workspace import Workspace

TRAINING_FILE = "train.yaml"


@dataclass(frozen=True)
class Head:
    name: str
    # Where its files go under the prefix, with a closing slash. Empty for the head without a name.
    folder: str
    options: AtomsOptions
    plan: AtomsPlan
    # `foundation` or `estimated`, where the trainer is to work out the E0s.
    trainer_energies: str
    # By role. Empty for the head without a name, which takes every frame.
    membership: dict[str, Membership]


@dataclass(frozen=True)
class HeadsPlan(Plan):
    heads: list[Head]
    # What precedes the name of a file in the trainer's settings.
    trainer_prefix: str
    config: TrainConfig | None


@contextmanager
def errors_naming(head: str, config: TrainConfig | None = None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if head and not isinstance(error, UnknownHeadError):
            remedy = where_to_set(str(error), config, head) if config else ""
            raise InputError(f"Head {head}: {error}{remedy}") from None
        raise


def plan_heads(space: Workspace[AtomsOptions]) -> HeadsPlan:
    options = space.options
    with errors_naming(""):
        config = TrainConfig.read(options.train_config, files.read_bytes) if options.train_config else None
        chosen = {name: _head_options(options, config, name) for name in _names(options, config)}
        if config:
            check_config(config)
            space.warnings += unused_settings(options, config, list(chosen.values()))
    taken: set[str] = set()
    heads = []
    for name in chosen:
        with errors_naming(name, config):
            folder = f"heads/{safe_name(name, taken)}/" if name else ""
            heads.append(_plan_head(space, name, folder, chosen=chosen, config=config))
    # The trainer cannot read from a store, so there the names hold for a copy of the output's folder.
    prefix = space.output.prefix
    return HeadsPlan(
        claim=_claim(heads, with_training_file=bool(config)),
        width=max(head.plan.width for head in heads),
        heads=heads,
        trainer_prefix=prefix if files.is_local(prefix) else prefix.removeprefix(space.output.folder),
        config=config,
    )


def _names(options: AtomsOptions, config: TrainConfig | None) -> list[str]:
    if config and config.heads and options.head_names:
        raise InputError(f"--head_names cannot go with `heads` in {config.origin('heads')}. Keep one.")
    names = list(dict.fromkeys(options.head_names or (config.own_heads if config else [])))
    if "" in names:
        raise InputError("A head's name cannot be empty.")
    return names or [""]


def _head_options(options: AtomsOptions, config: TrainConfig | None, name: str) -> AtomsOptions:
    if not config:
        return options
    settings = {key: Setting(getattr(options, key), "") for key in declared(AtomsOptions)}
    settings["keep_keys"] = Setting([*options.keep_keys, *config.kept_keys(name)], "")
    if "valid_file" in (own := config.head_settings(name)):
        # The options of the split are for the other heads.
        del settings["split_by"], settings["split"]
    return validate(AtomsOptions, settings | own)


def _plan_head(
    space: Workspace[AtomsOptions], name: str, folder: str, chosen: dict[str, AtomsOptions], config: TrainConfig | None
) -> Head:
    options = chosen[name]
    trainer_energies = options.E0s.lower() if options.E0s.lower() in FROM_THE_MODEL else ""
    if trainer_energies == "estimated" and "extxyz" not in options.format:
        raise InputError("mace_run_train estimates E0s only from xyz files. Add extxyz to --format.")
    if trainer_energies:
        if options.compute_statistics:
            space.warnings.append(
                f"With E0s `{trainer_energies}`, no statistics.json is written, because the trainer would use the E0s "
                "in that file instead."
            )
        options = replace(options, E0s="", compute_statistics=False)
    elif config and config.trains_on_energies:
        options = replace(options, compute_statistics=True)
    if options.E0s.lower() == "isolated":
        # People write this for the trainer, which does not look at E0s if the file has isolated atoms.
        options = replace(options, E0s="")
    # The copy shares the lists of inputs and warnings.
    own_space = copy.copy(space)
    own_space.options = options
    plan = replace(plan_atoms(own_space, folder), has_other_heads=len(chosen) > 1)
    membership = {role: _membership(name, role, chosen) for role in plan.roles if name}
    return Head(name, folder, options, plan, trainer_energies=trainer_energies, membership=membership)


def _membership(name: str, role: str, chosen: dict[str, AtomsOptions]) -> Membership:
    patterns = {head: sorted(map(files.absolute, getattr(each, f"{role}_file"))) for head, each in chosen.items()}
    readers = [head for head in chosen if patterns[head] == patterns[name]]
    return Membership(name, readers, takes_unnamed=not chosen[name].head_names)


def _claim(heads: list[Head], with_training_file: bool) -> Claim:
    """One pattern serves all heads, as it has a named group, which cannot be repeated."""
    widest = claim_for(
        replace(
            heads[0].options,
            test_file=[file for head in heads for file in head.options.test_file],
            valid_file=heads[0].options.valid_file if all(head.options.valid_file for head in heads) else [],
            compute_statistics=any(head.options.compute_statistics for head in heads),
        )
    )
    if heads[0].name:
        any_folder = "|".join(re.escape(head.folder) for head in heads)
        widest = Claim(
            writes=f"(?:{any_folder})(?:{widest.writes})",
            loads=f"(?:{any_folder})(?:{widest.loads})",
            folders=tuple(head.folder.removesuffix("/") for head in heads),
        )
    return replace(widest, writes=f"{widest.writes}|{re.escape(TRAINING_FILE)}") if with_training_file else widest
