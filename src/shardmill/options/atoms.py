"""The options of the atoms flow."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, model_validator

from shardmill.formats.frames import FRAME_FORMATS
from shardmill.options.common import CommonOptions
from shardmill.options.cores import usable_cores
from shardmill.options.declare import Location, Locations, NamedValues, Parts, option, options_class
from shardmill.options.filters import STEPS_HELP, StepEntries
from shardmill.options.train_config import TrainConfig
from shardmill.options.yaml_files import Setting
from shardmill.readers.frames import FRAME_READERS
from shardmill.steps.frames import FRAME_CHECKS, FRAME_STEPS, drop_kinds

# MACE takes these as the text of a Python literal. YAML and Python callers may give the thing itself.
PythonLiteral = Annotated[
    Location, BeforeValidator(lambda value: repr(value) if isinstance(value, dict | list) else value)
]


def _one_or_more(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [] if value == "" else [value]


def _names(value: object) -> list[str]:
    """One name or several, which may also be joined by commas."""
    return [name.strip() for word in _one_or_more(value) for name in str(word).split(",")]


def _format_list(value: object) -> object:
    names = _names(value)
    if not names or not set(names) <= set(FRAME_FORMATS.names):
        raise ValueError(f"takes one or more of {', '.join(FRAME_FORMATS.names)}")
    if {"hdf5", "deepmd"} <= set(names):
        raise ValueError("cannot take both hdf5 and deepmd, since MACE would read every file in their shared folders")
    return [name for name in FRAME_FORMATS.names if name in names]


Formats = Annotated[list[str], BeforeValidator(_format_list), Parts(FRAME_FORMATS)]
Names = Annotated[list[str], BeforeValidator(_names)]
# A comma may be part of one of these.
Texts = Annotated[list[str], BeforeValidator(_one_or_more)]
_LABELS = "Further labels"
_CLEANING = "Splitting and cleaning"
_TRAINING = "Heads and training"
_IGNORED = "Has no effect. It is accepted so that mace_prepare_data commands still run."
_UNITS = "Units and signs"
ForcesUnit = Literal[
    "auto",
    "eV/Angstrom",
    "Hartree/Bohr",
    "Hartree/Angstrom",
    "Ry/Bohr",
    "kcal/mol/Angstrom",
    "kJ/mol/Angstrom",
    "kJ/mol/nm",
]


@options_class
class AtomsOptions(CommonOptions):
    """Turn structures and DFT output into training sets for MACE and other trainers. Replaces mace_prepare_data."""

    flow: ClassVar[str] = "atoms"

    train_file: Annotated[Locations, Parts(FRAME_READERS, is_choice=False)] = option(
        [], "Training structures: xyz, DFT output, a published data set, or a folder of them.", required=True
    )
    valid_file: Locations = option([], "Validation structures. By default they are held out from --train_file.")
    test_file: Locations = option([], "Test structures. Each config_type becomes a separate test set.")
    h5_prefix: Location = option("", "Prefix of the output paths: out/ gives out/train/, and out_ gives out_train/.")
    work_dir: Location = option(
        "", "Folder for valid_indices_SEED.txt, the list of held-out frames, if not the output."
    )
    valid_fraction: float = option(
        0.1, "Fraction of the training frames held out for validation. 0 holds out none.", ge=0, lt=1
    )
    seed: int = option(123, "Seed of the split and the shuffle.", ge=0, lt=2**32)
    shuffle: bool = option(True, "Shuffle the training and validation frames. Off by default with --train_config.")
    num_process: int = option(
        0, "Number of output shards per set, and the default for --workers. 0 sizes the shards by --shard_size.", ge=0
    )
    compute_statistics: bool = option(False, "Write statistics.json, with the E0s, neighbour count and scaling.")
    r_max: float = option(5.0, "Cutoff for counting neighbours, in ångströms.", gt=0)
    E0s: PythonLiteral = option("", "Energies of isolated atoms: average, a dict such as {1: -13.6}, or a .json file.")
    atomic_numbers: PythonLiteral = option(
        "", "Atomic numbers of the model, such as [1, 8]. By default, those in the training and validation sets."
    )
    config_type_weights: PythonLiteral = option('{"Default": 1.0}', "Weight of each config_type, as a dict.")
    energy_key: str = option("REF_energy", "Header key of the energy.")
    forces_key: str = option("REF_forces", "Column of the forces.")
    stress_key: str = option("REF_stress", "Header key of the stress.")
    virials_key: str = option("REF_virials", "Header key of the virials.")
    charges_key: str = option("REF_charges", "Column of the charges.")
    dipole_key: str = option("dipole", "Header key of the dipole.")
    polarizability_key: str = option("polarizability", "Header key of the polarizability.")
    head_key: str = option("head", "Header key of the head.")
    total_charge_key: str = option("total_charge", "Header key of the total charge.", group=_LABELS)
    total_spin_key: str = option("total_spin", "Header key of the spin multiplicity.", group=_LABELS)
    elec_temp_key: str = option("elec_temp", "Header key of the electronic temperature.", group=_LABELS)
    magmom_key: str = option("REF_magmom", "Column of the magnetic moments, three values per atom.", group=_LABELS)
    magforces_key: str = option("REF_magforces", "Column of the magnetic forces, three values per atom.", group=_LABELS)
    weight_key: str = option("config_weight", "Header key of the frame's weight.", group=_LABELS)
    keep_keys: NamedValues = option(
        [],
        "Further header keys and columns to store. Give each as KEY, or as NAME=KEY to store it as NAME.",
        group=_LABELS,
    )
    train_config: Location = option(
        "",
        "Your YAML file for mace_run_train. Prepare the data that it names, and write a train.yaml that uses it.",
        group=_TRAINING,
    )
    head_names: Texts = option(
        [],
        "The heads that the frames name under --head_key. Each gets its own files, split, E0s and statistics.",
        group=_TRAINING,
    )
    type_map: Names = option(
        [], "The element of each atom type, in order, such as Cu O, for LAMMPS dumps and DeePMD systems that name none."
    )
    on_error: Literal["fail", "skip"] = option(
        "fail", "What to do with a broken frame or DFT output: `fail` stops the run, and `skip` drops and lists it."
    )
    max_force: float = option(
        0.0,
        "Drop frames in which the force on any atom is above this, in eV/Å. 0 means no limit.",
        ge=0,
        group=_CLEANING,
    )
    split_by: str = option(
        "",
        "Keep frames with the same value of this header key together when splitting. @file groups by file.",
        group=_CLEANING,
    )
    batch_size: int = option(16, _IGNORED)
    scaling: Literal["std_scaling", "rms_forces_scaling", "no_scaling"] = option("rms_forces_scaling", _IGNORED)
    heads: PythonLiteral = option("", f"{_IGNORED} For heads, use --train_config or --head_names.")
    isolated_atom_types: list[str] = option(
        [], "Other config_types to treat like IsolatedAtom: their one-atom frames give the E0s."
    )
    format: Formats = option(
        ["hdf5"],
        "One or more output formats. Each holds the same frames in the same order. With several heads, the default is "
        "extxyz.",
    )
    split: Literal["blocks", "stable", "mace"] = option(
        "blocks",
        "`blocks` keeps near copies out of the validation set, and each frame in its set as data is added. `stable` "
        "goes by each frame's structure alone. `mace` holds out the same frames as MACE.",
        group=_CLEANING,
    )
    drop: Names = option(
        [], f"Drop the frames that these checks flag: {', '.join(drop_kinds(FRAME_CHECKS.built_in))}.", group=_CLEANING
    )
    steps: Annotated[StepEntries, Parts(FRAME_STEPS, is_choice=False)] = option([], STEPS_HELP, group=_CLEANING)
    stride: int = option(
        1, "Keep every Nth frame of each file, starting with its first.", ge=1, lt=2**62, group=_CLEANING
    )
    select: int = option(
        0,
        "Keep this many training frames, those that cover the data best. They need no labels. 0 keeps all.",
        ge=0,
        lt=2**62,
        group=_CLEANING,
    )
    select_against: Locations = option(
        [], "Structures that you already have. --select prefers frames that are unlike these.", group=_CLEANING
    )
    elements: Names = option(
        [], "Keep only frames whose elements are all in this list, such as H C O.", group=_CLEANING
    )
    config_types: Texts = option([], "Keep only frames of these config_types.", group=_CLEANING)
    energy_unit: Literal["eV", "Hartree", "Ry", "kcal/mol", "kJ/mol"] = option(
        "eV", "Unit of the input's energies and virials. The output and --E0s are always in eV.", group=_UNITS
    )
    length_unit: Literal["Angstrom", "Bohr", "nm"] = option(
        "Angstrom", "Unit of the input's positions and cells. The output is in ångströms.", group=_UNITS
    )
    forces_unit: ForcesUnit = option(
        "auto", "Unit of the input's forces. `auto` means --energy_unit per --length_unit.", group=_UNITS
    )
    stress_unit: Literal["auto", "eV/Angstrom^3", "GPa", "kbar", "bar"] = option(
        "auto", "Unit of the input's stresses. `auto` means --energy_unit per --length_unit cubed.", group=_UNITS
    )
    stress_sign: Literal["ase", "vasp"] = option(
        "ase", "Sign of the input's stresses: compression is negative for `ase`, and positive for `vasp`.", group=_UNITS
    )
    forces_are_gradients: bool = option(
        False, "The input has energy gradients in place of forces, so reverse their sign.", group=_UNITS
    )

    @model_validator(mode="after")
    def _has_a_split(self) -> Self:
        if self.split_by and self.valid_file:
            raise ValueError("--split_by cannot go with --valid_file, because then nothing is split")
        if self.split == "stable" and self.valid_file:
            raise ValueError("--split stable cannot go with --valid_file, because then nothing is split")
        return self

    @model_validator(mode="after")
    def _selects_a_number(self) -> Self:
        if self.select_against and not self.select:
            raise ValueError("--select_against needs --select, the number of frames to keep")
        return self

    @model_validator(mode="after")
    def _drops_known_kinds(self) -> Self:
        kinds = drop_kinds(FRAME_CHECKS.names)
        if unknown := [kind for kind in self.drop if kind not in kinds]:
            raise ValueError(f"--drop takes {', '.join(kinds)}; got {unknown[0]}")
        return self

    @classmethod
    def implied_settings(cls, given: Mapping[str, Any], read_file: Callable[[str], bytes]) -> dict[str, Setting]:
        if file := given.get("train_config"):
            return TrainConfig.read(str(file), read_file).settings(given)
        # From HDF5, the trainer gives every frame to the last head.
        return {"format": Setting("extxyz", "")} if len(_one_or_more(given.get("head_names", ""))) > 1 else {}

    @property
    def option_files(self) -> list[str]:
        return [*self.config, self.train_config] if self.train_config else self.config

    @property
    def worker_count(self) -> int:
        return self.workers or self.num_process or usable_cores()

    @property
    def output_prefix(self) -> str:
        return self.h5_prefix

    @property
    def input_patterns(self) -> list[str]:
        return [*self.train_file, *self.valid_file, *self.test_file, *self.select_against]
