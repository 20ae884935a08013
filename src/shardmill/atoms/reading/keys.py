"""The keys that a user chooses, and how they are matched with those of a file."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from shardmill.formats.frames import FURTHER_PROPERTIES, PROPERTIES

MAX_LISTED_KEYS = 256
MAX_LISTED_LENGTH = 100
WEIGHT_KEYS = {name: f"config_{name}_weight" for name in PROPERTIES + FURTHER_PROPERTIES}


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

    def per_atom(self) -> dict[str, str]:
        """The key of each role that a column fills."""
        return {"forces": self.forces, "charges": self.charges}

    def per_frame(self) -> dict[str, str]:
        """The key of each role that a header fills."""
        chosen = {name: getattr(self, name) for name in PROPERTIES if name not in self.per_atom()}
        fixed = (*FURTHER_PROPERTIES, "config_type", "config_weight", *WEIGHT_KEYS.values())
        return chosen | {name: name for name in fixed}


def folded(key: str) -> bytes:
    """The key with its ASCII letters in lower case."""
    return key.encode(errors="surrogatepass").lower()


class Spellings:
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

    @classmethod
    def merged(cls, parts: Iterable["SeenKeys"]) -> "SeenKeys":
        whole = cls()
        for part in parts:
            whole.note(part.header, part.columns)
        return whole

    def note(self, header: Iterable[str], columns: Iterable[str]) -> None:
        for seen, keys in ((self.header, header), (self.columns, columns)):
            for key in keys:
                if len(seen) < MAX_LISTED_KEYS:
                    seen[key[:MAX_LISTED_LENGTH]] = None
