"""The findings and plots of the atoms flow, from the shards' surveys."""

from collections import Counter
from collections.abc import Iterator

from shardmill.atoms.checks.measures import OVERLAP
from shardmill.atoms.labels import LABELS
from shardmill.atoms.literals import symbols
from shardmill.report.bins import Bins
from shardmill.report.plots import Bars, Histogram, Plot
from shardmill.storage.cache.receipts import Facts, Receipt
from shardmill.tasks.atoms.places import Places


def findings(places: Places, order: Receipt, surveys: list[Receipt], statistics: Receipt | None) -> Iterator[str]:
    norms = order.facts["norms"]
    first_with = {each["element"]: each["first"] for shard in reversed(surveys) for each in shard.facts["elements"]}
    if leaks := order.facts["leaks"]:
        sides = [(leaks["valid"], "validation frame"), (leaks["test"], "test frame")]
        yield (
            f"Structures that are also in train: {' and '.join(_counted(*side) for side in sides if side[0])}. "
            f"The first is at {places.of(leaks['first'])}, and equals {places.of(leaks['original'])}."
        )
    if found := _flagged(surveys, "untrained"):
        yield (
            f"Elements missing from train: {symbols(sorted(first_with.keys() - norms['trained']))}, in "
            f"{_counted(found['count'], 'validation or test frame')}. The first is at {places.of(found['first'])}."
        )
    if statistics and (fit := statistics.facts["fit"]):
        firsts = [first_with[element] for element in fit["unsettled"] if element in first_with]
        place = f"The first frame with such an element is at {places.of(min(firsts))}" if firsts else "No frame has one"
        yield (
            f"The E0 fit is rank-deficient, with rank {fit['rank']} for {_counted(fit['of'], 'element')}: the "
            f"compositions in train do not settle the E0s of {symbols(fit['unsettled'])}. {place}. "
            "Give --E0s or isolated atoms if the model is to meet other compositions."
        )
    if found := _flagged(surveys, "overlap"):
        yield (
            f"Overlapping atoms, closer than {OVERLAP} Å: {_counted(found['count'])}. "
            f"The first is at {places.of(found['first'])}, with {round(found['distance'], 9):.2f} Å."
        )
    if found := _flagged(surveys, "energy"):
        yield (
            f"Outlying energies: {_counted(found['count'])}. The first is at {places.of(found['first'])}, "
            f"{abs(found['residual']):.4g} eV an atom {'above' if found['residual'] > 0 else 'below'} what its "
            f"composition suggests, where the limit is {found['limit']:.3g}."
        )
    if found := _flagged(surveys, "force"):
        yield (
            f"Outlying forces, above {norms['force_limit']:.4g} eV/Å: {_counted(found['count'])}. The first is at "
            f"{places.of(found['first'])}, with {found['force']:.4g} eV/Å. --max_force drops such frames."
        )


def _flagged(surveys: list[Receipt], kind: str) -> Facts | None:
    found = [shard.facts["flagged"][kind] for shard in surveys if shard.facts["flagged"][kind]]
    return found[0] | {"count": sum(each["count"] for each in found)} if found else None


def _counted(count: int, noun: str = "frame") -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def label_counts(surveys: list[Receipt]) -> dict[str, int]:
    return {label: sum(shard.facts["labelled"][label] for shard in surveys) for label in LABELS}


def plots(order: Receipt, surveys: list[Receipt], tallies: list[Receipt], r_max: float) -> list[Plot]:
    atoms: Counter[int] = Counter()
    for shard in surveys:
        atoms.update({each["element"]: each["atoms"] for each in shard.facts["elements"]})

    def bins(name: str) -> Bins:
        return Bins.total(shard.facts["bins"][name] for shard in surveys)

    neighbours = Bins.total(shard.facts["neighbours"] for shard in tallies)
    histograms = [
        Histogram("Size of a frame", "atoms", "frames", bins("sizes")),
        Histogram("Energy", "eV an atom", "frames", bins("energies")),
        Histogram("Energy, less a fit to composition", "eV an atom", "frames", bins("residuals")),
        Histogram("Largest force in a frame", "eV/Å", "frames", bins("forces"), is_log2=True),
        Histogram(f"Neighbours within {r_max:g} Å", "mean neighbours an atom", "training frames", neighbours),
    ]
    return [
        Bars("Elements", "atoms", {symbols([element]): count for element, count in sorted(atoms.items())}),
        Bars("Label coverage", "frames", label_counts(surveys), whole=sum(order.facts["sets"].values())),
        *(histogram for histogram in histograms if histogram.bins.counts),
    ]
