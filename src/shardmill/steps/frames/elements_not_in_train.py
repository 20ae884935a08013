"""Elements on which a model would be tested without having been trained on them."""

import numpy as np

from shardmill.frames.batch import symbols
from shardmill.ragged import Array
from shardmill.steps.base import Columns, step
from shardmill.steps.frames.base import TRAIN, Comparison, Flags, Found, Sets, counted, no_flags


@step(version=1)
class ElementsNotInTrain(Comparison):
    """Validation and test frames with an element that no training frame has."""

    rank = 60

    def compare(self, sets: Sets) -> Flags:
        def elements_in(marks: Array) -> Array:
            found = sets.frames.by_shard(
                lambda own, frames: own["elements"][own["compositions"][marks[frames]].any(axis=0)]
            )
            return np.unique(np.concatenate(found))

        def atoms_missing(own: Columns, _: slice) -> Array:
            atoms: Array = own["compositions"][:, np.isin(own["elements"], missing)].sum(axis=1)
            return atoms

        trained = elements_in(sets.of_frames == TRAIN)
        if np.isin(sets.frames["elements"], trained).all():
            return no_flags(None)
        missing = np.setdiff1d(elements_in(sets.is_kept), trained)
        atoms = np.concatenate(sets.frames.by_shard(atoms_missing))
        return Flags((atoms > 0) & sets.is_kept, atoms, facts=missing.tolist())

    def finding(self, found: Found) -> str:
        return (
            f"Elements missing from train: {symbols(found.facts)}, in "
            f"{counted(found.flagged, 'validation or test frame')}. The first is at {found.place}."
        )
