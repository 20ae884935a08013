"""The extended xyz that GPUMD's `nep` trains on."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from shardmill.formats.frames import boxed
from shardmill.formats.frames.ase_keys import SameKeys, small_chunks
from shardmill.formats.frames.base import Fault, TrainerData, first_fault
from shardmill.formats.frames.extxyz import XyzFile, joined_text
from shardmill.frames.batch import Frames, symbols
from shardmill.options.common import Engine

# `nep` watches test.xyz while it trains, which makes that the validation set.
_STEMS = {"train": "train", "val": "test", "test": "held_out"}
_LARGEST_WEIGHT = 100


class NepFile(XyzFile):
    """nep/train.xyz and nep/test.xyz, for GPUMD's NEP."""

    file_name = "nep/{set}.xyz"
    file_kind = "NEP file"
    keys = {"forces": "force", "virials": "virial", "total_charge": "charge"}  # noqa: RUF012
    is_quick_to_read = False
    mace_supports = ()

    @classmethod
    def write(cls, path: Path, chunks: Iterable[Frames], set_size: int, engine: Engine) -> None:
        with path.open("wb") as stream:
            for frames in (small for chunk in chunks for small in small_chunks(chunk)):
                stream.write(joined_text(_grouped_by_keys(frames), len(frames)))

    @classmethod
    def require(cls, what: str, kept_labels: Collection[str] = ()) -> None:
        """It stores no such label."""

    @classmethod
    def fault_in(cls, frames: Frames) -> Fault | None:
        weights, needs = frames.headers["weight"], "NEP needs an energy and forces in every frame"
        return first_fault(
            (
                ~frames.has("energy") | ~frames.has("forces"),
                f"{needs}. To drop the others, pass --steps missing_labels.",
            ),
            (boxed.weights_of(frames, "forces") <= 0, f"{needs}, and these forces have weight 0. Remove the frame."),
            (
                (weights <= 0) | (weights > _LARGEST_WEIGHT),
                f"NEP takes only weights above 0 and up to {_LARGEST_WEIGHT}. Change this frame's weight.",
            ),
        )

    @classmethod
    def left_out(cls, frames: Frames) -> set[str]:
        return boxed.left_out(frames, held=["config_weight", "config_energy_weight", "total_charge"])

    @classmethod
    def trainer_settings(cls, data: TrainerData) -> dict[str, Any]:
        names = symbols(data.elements).split(", ")
        return {"NEP": {"folder": data.train.rpartition("/")[0], "nep.in": f"type {len(names)} {' '.join(names)}"}}

    @classmethod
    def name_of(cls, set_name: str, number: int, shards: int) -> str:
        return cls.file_name.format(set=_STEMS[set_name])

    @classmethod
    def pattern_of(cls, split: str) -> str:
        return re.escape(cls.path_of(split))

    @classmethod
    def owns(cls, name: str) -> bool:
        return cls.place_of(name) is not None

    @classmethod
    def place_of(cls, name: str) -> tuple[str, int] | None:
        found = ((split, re.fullmatch(f"(heads/[^/]+/)?{cls.pattern_of(split)}", name)) for split in _STEMS)
        return next((((match[1] or "") + split, 0) for split, match in found if match), None)

    def _info(self, info: dict[str, Any]) -> dict[str, Any]:
        # ASE fills a 3×3 virial column by column.
        info |= {"virial": info["virial"].T} if "virial" in info else {}
        return {f"config_{key}" if key.endswith("weight") else key: value for key, value in info.items()}


def _grouped_by_keys(frames: Frames) -> Iterator[SameKeys]:
    """`nep` takes any word of the line for a key, even within quotes, so a config_type is made one word."""
    headers = frames.headers.copy()
    headers["cell"], headers["pbc"] = boxed.boxes(frames), True
    boxed_frames, (has_virial, virials) = replace(frames, headers=headers), boxed.virials(frames)
    energy_weights, charges = boxed.weights_of(frames, "energy"), headers["properties"]["total_charge"]["values"][:, 0]
    names, name_of = np.unique(frames.config_types, return_inverse=True)
    words = np.array([re.sub(r"[^\w.+/-]", "_", name.decode()).encode() for name in names.tolist()])[name_of]
    always = {"energy": frames.energies, "weight": headers["weight"], "config_type": words}
    optional = {
        "virial": (has_virial, virials),
        "energy_weight": (energy_weights != 1, energy_weights),
        "charge": (frames.has("total_charge"), charges),
    }
    kinds = sum(marks << bit for bit, (marks, _) in enumerate(optional.values()))
    for kind in np.unique(kinds):
        rows = np.flatnonzero(kinds == kind)
        info = always | {key: values for key, (marks, values) in optional.items() if marks[rows[0]]}
        members = boxed_frames.take(rows)
        yield SameKeys(rows, members, {key: values[rows] for key, values in info.items()}, {"force": members.forces})
