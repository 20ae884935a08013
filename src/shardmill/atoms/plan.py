"""What the atoms flow settles before its first task."""

from dataclasses import dataclass, field, replace

from shardmill.atoms import literals, reading
from shardmill.atoms.dataset_statistics import StatisticsRule
from shardmill.atoms.dft_plan import vasp_warnings
from shardmill.atoms.file_names import claim_of
from shardmill.atoms.input_shards import Input as Input
from shardmill.atoms.input_shards import inputs_of
from shardmill.atoms.selection import Selection
from shardmill.atoms.split import SplitRule
from shardmill.atoms.unit_plan import unit_warnings
from shardmill.atoms.valid_indices import outside_url
from shardmill.errors import InputError
from shardmill.formats.frames import FRAME_FORMATS
from shardmill.frames.units import AS_GIVEN, Units
from shardmill.options.atoms import AtomsOptions
from shardmill.runtime.plan import Plan
from shardmill.steps.drops import ANY_REASON, listing_pattern
from shardmill.storage.publishing import origins
from shardmill.storage.publishing.output import Claim
from shardmill.storage.workspace import Workspace

DEFAULTS = AtomsOptions(train_file=["any"])
BY_FILE = "@file"
VALIDATION_RECORD = "validation"


@dataclass(frozen=True)
class AtomsPlan(Plan):
    inputs: list[Input]
    keys: reading.Keys
    split: SplitRule
    statistics: StatisticsRule
    type_weights: dict[str, float]
    # In the output, or with a --work_dir at this URL.
    valid_indices_name: str
    valid_indices_url: str
    selection: Selection = field(default_factory=lambda: Selection(1, [], []))
    # The sorted hashes of the structures that the last output held out.
    last_validation: bytes = b""
    units: Units = AS_GIVEN
    # The atomic number of each LAMMPS type.
    type_map: tuple[int, ...] = ()
    # If so, a chosen key that these inputs lack may be meant for another head.
    has_other_heads: bool = False

    @property
    def roles(self) -> list[str]:
        return [each.role for each in self.inputs]

    @property
    def training_shards(self) -> int:
        """How many of the inputs are for training. They come first."""
        return self.roles.count("train")


def keys_of(options: AtomsOptions) -> reading.Keys:
    return reading.Keys(
        energy=options.energy_key,
        forces=options.forces_key,
        stress=options.stress_key,
        virials=options.virials_key,
        dipole=options.dipole_key,
        charges=options.charges_key,
        polarizability=options.polarizability_key,
        head=options.head_key,
        total_charge=options.total_charge_key,
        total_spin=options.total_spin_key,
        elec_temp=options.elec_temp_key,
        magmom=options.magmom_key,
        magforces=options.magforces_key,
        weight=options.weight_key,
        kept=literals.kept_keys(options.keep_keys),
    )


def _selection(options: AtomsOptions) -> Selection:
    return Selection(options.stride, literals.selected_elements(options.elements), sorted(set(options.config_types)))


def default_keys() -> dict[str, str]:
    return keys_of(DEFAULTS).chosen()


def plan_atoms(space: Workspace[AtomsOptions], folder: str = "") -> AtomsPlan:
    """`folder` is that of a named head, such as heads/dft/."""
    options = space.options
    if not options.valid_file and not options.valid_fraction:
        raise InputError(
            "--valid_fraction must be above 0 unless there is a --valid_file: the trainer needs both sets."
        )
    if (options.batch_size, options.scaling, options.heads) != (DEFAULTS.batch_size, DEFAULTS.scaling, DEFAULTS.heads):
        space.warnings.append("--batch_size, --scaling and --heads have no effect, here as in mace_prepare_data.")
    for name in options.format:
        FRAME_FORMATS.load(name).require(f"--format {name}", [label for label, _ in keys_of(options).kept])
    rule = StatisticsRule(
        options.r_max,
        literals.elements(options.atomic_numbers),
        literals.isolated_energies(options.E0s),
        fit_energies=options.E0s.lower() == "average",
    )
    weights = literals.type_weights(options.config_type_weights)
    patterns = {"train": options.train_file, "valid": options.valid_file, "test": options.test_file}
    inputs = [each for role, given in patterns.items() for each in inputs_of(space, role, given)]
    ase_names = {piece.source.name: each.ase_name for each in inputs for piece in each.shard.pieces}
    space.warnings += unit_warnings(options, ase_names)
    space.warnings += vasp_warnings(inputs, options.drop)
    split = SplitRule(
        options.valid_fraction,
        options.seed,
        options.shuffle,
        options.max_force,
        method=options.split,
        by_file=options.split_by == BY_FILE,
        drop=tuple(sorted(set(options.drop))),
    )
    indices, head = f"valid_indices_{options.seed}.txt", folder.partition("/")[2].replace("/", "_")
    return AtomsPlan(
        claim=claim_for(options),
        width=len(inputs),
        inputs=inputs,
        keys=keys_of(options),
        split=split,
        statistics=rule,
        type_weights=weights,
        valid_indices_name=indices,
        valid_indices_url=outside_url(space, head + indices) if options.work_dir else "",
        selection=_selection(options),
        last_validation=b"" if options.valid_file else origins.recalled(space.output, folder + VALIDATION_RECORD),
        units=Units.of(options),
        type_map=literals.type_map(options.type_map),
    )


def claim_for(options: AtomsOptions) -> Claim:
    data = claim_of(options.format, ("train", "val", "test") if options.test_file else ("train", "val"))
    writes = data.writes
    if options.compute_statistics:
        writes += r"|statistics\.json"
    if not options.work_dir and not options.valid_file:
        writes += rf"|valid_indices_{options.seed}\.txt"
    writes += r"|flagged\.tsv" + listing_pattern(ANY_REASON)
    return replace(data, writes=writes)
