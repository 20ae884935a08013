"""What can be wrong with one frame, and the limits that a frame must keep."""

from shardmill.errors import InputError

MAX_ATOMS = 1_000_000
MAX_FRAME_BYTES = 256 << 20
MAX_HEADER_BYTES = 1 << 20
MAX_NAME_BYTES = 255
MAX_COLUMNS = 10_000
MAX_KEPT_VALUES = 1024
# The reason for dropping a step that a force field made, in a run that mixes them with DFT. It is not broken.
PREDICTED = "predicted"

_REMEDIES = {
    "no_count": "Start each frame with its number of atoms, alone on a line",
    "no_atoms": "Remove the frame",
    "cut_short": "Download or generate the file again",
    "wrong_count": "Correct the count or the lines",
    "over_limit": "Shorten or remove the frame",
    "bad_columns": "Correct Properties or the atom lines",
    "bad_number": "Correct the value",
    "unknown_element": "Use a chemical symbol or an atomic number",
    "not_finite": "Compute the frame again",
    "bad_label": "Correct the value or choose another key",
    "mixed_axes": "Run the job again with NoSymm or Geom=PrintInputOrient",
    "bad_cell": "Correct the cell or pbc",
    "singular_cell": "Give each periodic direction a vector of its own or turn it off in pbc",
}


class Fault(Exception):
    """One frame is unusable. `line` counts from the frame's first line."""

    def __init__(self, reason: str, cause: str, line: int = 1) -> None:
        super().__init__(reason, cause, line)
        self.reason, self.cause, self.line = reason, cause, line

    def at(self, where: str) -> InputError:
        return InputError(f"{where}: {self.cause}. {_REMEDIES[self.reason]}, or pass --on_error skip.")


def excerpt(value: object) -> str:
    """Enough of a user's value to find it by."""
    text = " ".join(str(value)[:200].split())
    return f"'{text}'" if len(text) <= 60 else f"'{text[:57]}...'"
