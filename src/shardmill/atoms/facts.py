"""What each stage of the atoms flow returns."""

from typing import TypedDict

from shardmill.arrange.exchange import PileFacts
from shardmill.atoms.checks.outliers import StoredFit
from shardmill.atoms.checks.unit_measures import UnitMeasures
from shardmill.atoms.dataset_statistics import DeficientFit, StatisticsFile
from shardmill.atoms.labels import FileFacts, KeyFacts
from shardmill.report.plots import Trimmed
from shardmill.storage.cache import Receipt


class IsolatedAtom(TypedDict):
    row: int
    element: int
    energy: float
    labels: list[str]
    head: str


class LoneAtoms(TypedDict):
    """The frames of one config_type that are a single atom in empty space, and are not taken as isolated atoms."""

    config_type: str
    count: int
    # The first of them.
    row: int


class ParseFacts(KeyFacts):
    # The sound frames, and for each piece of the shard all of its frames, broken ones too.
    frames: int
    piece_frames: list[int]
    dropped: dict[str, int]
    # The line of the first frame that was skipped, or nothing.
    first_dropped: list[int]
    # How many frames have each label that is stored only where the input has it.
    further: dict[str, int]
    isolated: list[IsolatedAtom]
    lone: list[LoneAtoms]
    # Small files tend to be alike, so each piece of the shard has only an index into the distinct `file_facts`.
    file_facts: list[FileFacts]
    piece_facts: list[int]


class MissingKey(TypedDict):
    """The first frame that lacks the key of --split_by, and the keys that it has."""

    row: int
    keys: list[str]


class GroupFacts(TypedDict, total=False):
    missing: MissingKey


class Leaks(TypedDict):
    """How many validation and test frames repeat a training frame, and the first with its original."""

    valid: int
    test: int
    first: int
    original: int


class Norms(TypedDict):
    """What is usual in the whole data set. A frame that departs from it is flagged."""

    # The elements in train.
    trained: list[int]
    force_limit: float
    # By head.
    energy_fits: dict[str, StoredFit]
    # By histogram, the values that its bins may hold.
    ranges: dict[str, list[float]]
    # The frames that are searched for the closest distances, and their number with their copies.
    pair_sample: list[int]
    pair_sample_covers: int


class SplitFacts(TypedDict):
    # The number of frames in each set, by its folder.
    sets: dict[str, int]
    # The fields of an `Hdf5File` for each file.
    files: list[tuple[str, int, int, bool]]
    # The number of each parsed shard's first frame, and then the total.
    firsts: list[int]
    # How many frames each filter drops.
    dropped: dict[str, int]
    warnings: list[str]
    # Under `leaks` and `near_copies`, where there are any.
    leaks: dict[str, Leaks]
    # A frame of each file whose energies have another zero, and the offset in eV per atom.
    other_zeros: list[tuple[int, float]]
    units: UnitMeasures
    norms: Norms


class RefusedFrame(TypedDict):
    row: int
    cause: str


class NeighbourFacts(TypedDict, total=False):
    refused: RefusedFrame


class StatisticsFacts(TypedDict):
    content: StatisticsFile
    warnings: list[str]
    fit: DeficientFit | None


class ElementCount(TypedDict):
    element: int
    atoms: int
    # The first frame that has it.
    first: int


class Flagged(TypedDict):
    """How many frames a check flags, and for the first of them its number, its value and the limit that it passed."""

    count: int
    first: int
    value: float
    limit: float


class Survey(TypedDict):
    """One shard's share of the checks and plots. A frame is named by its number over all shards."""

    labelled: dict[str, int]
    # The number of frames with each.
    config_types: dict[str, int]
    heads: dict[str, int]
    elements: list[ElementCount]
    # By check.
    flagged: dict[str, Flagged | None]
    histograms: dict[str, Trimmed]
    # Two atomic numbers and their least distance, in the shard's part of the sample.
    closest: list[tuple[int, int, float]]


class ScatterFacts(Survey, PileFacts):
    pass


# The columns of a shard's `Frames`, and what `measure` finds of each frame.
ParsedShard = Receipt[ParseFacts]
# The `slots` of all frames in the output, the `bucket_edges`, and the `origins` of each set.
Order = Receipt[SplitFacts]
# A shard's frames as a pile for the exchange, and its survey.
Scattered = Receipt[ScatterFacts]
