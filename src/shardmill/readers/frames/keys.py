"""The keys that a user chooses, and how they are matched with those of a file."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields

from ase.data import chemical_symbols

from shardmill.frames.batch import FURTHER_PROPERTIES, PROPERTIES

MAX_LISTED_KEYS = 256
MAX_LISTED_LENGTH = 100
# The further labels that MACE knows, and the shape of one frame's value or of one atom's.
FURTHER_SHAPES: dict[str, tuple[int, ...]] = {"elec_temp": (), "magmom": (3,), "magforces": (3,)}


def weight_key(name: str) -> str:
    return f"config_{name}_weight"


def header_role(name: str) -> str:
    """Of a further label. A user chooses its name, which may be that of any other role."""
    return f"header {name}"


def column_role(name: str) -> str:
    return f"column {name}"


WEIGHT_KEYS = {name: weight_key(name) for name in PROPERTIES + FURTHER_PROPERTIES}


@dataclass(frozen=True)
class Keys:
    energy: str = "REF_energy"
    forces: str = "REF_forces"
    stress: str = "REF_stress"
    virials: str = "REF_virials"
    dipole: str = "dipole"
    charges: str = "REF_charges"
    polarizability: str = "polarizability"
    head: str = "head"
    total_charge: str = "total_charge"
    total_spin: str = "total_spin"
    elec_temp: str = "elec_temp"
    magmom: str = "REF_magmom"
    magforces: str = "REF_magforces"
    weight: str = "config_weight"
    # The name to store each under, and its key, which may be a header key or a column.
    kept: tuple[tuple[str, str], ...] = ()

    def chosen(self) -> dict[str, str]:
        """The key of every label, by its name."""
        return {each.name: getattr(self, each.name) for each in fields(self) if each.name != "kept"} | dict(self.kept)

    def further(self) -> dict[str, str]:
        """The key of each label that goes to `Frames.further`."""
        return {name: getattr(self, name) for name in FURTHER_SHAPES} | dict(self.kept)

    def per_atom(self) -> dict[str, str]:
        """The key of each role that a column fills."""
        further = {column_role(name): key for name, key in self.further().items() if FURTHER_SHAPES.get(name) != ()}
        return {"forces": self.forces, "charges": self.charges} | further

    def per_frame(self) -> dict[str, str]:
        """The key of each role that a header fills."""
        names = (name for name in PROPERTIES + FURTHER_PROPERTIES if name not in ("forces", "charges"))
        chosen = {name: getattr(self, name) for name in names} | {"config_weight": self.weight}
        further = {header_role(name): key for name, key in self.further().items() if not FURTHER_SHAPES.get(name)}
        fixed = ("config_type", *WEIGHT_KEYS.values(), *map(weight_key, self.further()))
        return chosen | further | {name: name for name in fixed}


def folded(key: str) -> bytes:
    """The key with its ASCII letters in lower case."""
    return key.encode(errors="surrogatepass").lower()


class KeyFinder:
    """Finds a key among names: the last exact match, or else the last in another letter case."""

    def __init__(self, names: Sequence[str]) -> None:
        self._exact = {name: index for index, name in enumerate(names)}
        self._folded = {folded(name): index for index, name in enumerate(names)}

    def find(self, *keys: str) -> int | None:
        exact = [self._exact[key] for key in keys if key in self._exact]
        matches = exact or [self._folded[folded(key)] for key in keys if folded(key) in self._folded]
        return matches[0] if matches else None


@dataclass
class SeenKeys:
    """The first few hundred keys of each kind, in the order of the file."""

    header: dict[str, None] = field(default_factory=dict)
    columns: dict[str, None] = field(default_factory=dict)
    # Wanted keys that a header has only inside another key or value.
    buried: set[str] = field(default_factory=set)

    def note(self, header: Iterable[str], columns: Iterable[str]) -> None:
        for seen, keys in ((self.header, header), (self.columns, columns)):
            for key in keys:
                if len(seen) < MAX_LISTED_KEYS:
                    seen[key[:MAX_LISTED_LENGTH]] = None


ELEMENTS = {symbol.lower(): number for number, symbol in enumerate(chemical_symbols)}
# How many values per atom each role has, where that is fixed.
WIDTHS = {"element": 1, "positions": 3, "forces": 3, "charges": 1}
WIDTHS |= {column_role(name): shape[0] for name, shape in FURTHER_SHAPES.items() if shape}
