import numpy as np
import pytest
from ase.data import chemical_symbols

from shardmill.report.plots import Bars, Bins, Histogram


@pytest.fixture
def markup():
    return '</title></text></svg><img src="a.png"><script>document.title=1</script>&amp; [a](b) *c* | {{ 1 }}'


@pytest.fixture
def marked_up(markup):
    """A summary, plots and record with markup wherever text can be."""
    summary = {
        "output": markup,
        "counts": {"read": 3, "kept": 2, "dropped": {markup: 1}},
        "warnings": [f"finding {markup}", f"warning {markup}\x1b\udcff"],
        "findings": [f"finding {markup}"],
        "stages": {markup: {"computed": 1, "cached": 0}},
        "details": {markup: markup * 3, "group": {markup: {markup: [markup]}}},
    }
    plots = [
        Histogram(markup, markup, markup, Bins.of(np.arange(9)), mark=(4, markup)),
        Bars(markup, markup, {markup: 1}),
    ]
    record = {"flow": "corpus", "created": markup, "options": {"input": [markup]}, "versions": {markup: markup}}
    return summary, plots, record


@pytest.fixture
def odd_plots():
    rng = np.random.default_rng(0)
    samples = {
        "none": np.array([]),
        "one": np.array([7]),
        "equal": np.full(9, -654.09),
        "zero": np.zeros(3),
        "two": np.array([0, 1]),
        "narrow": rng.normal(-17660.46, 1e-4, 900),
        "tiny": rng.normal(0, 1e-5, 900),
        "huge": rng.normal(0, 1e300, 900),
        "outlier": np.append(rng.normal(0, 1, 10_000), 1e9),
    }
    elements = dict(zip(chemical_symbols[1:90], (10 ** rng.uniform(0, 8, 89)).astype(int).tolist(), strict=True))
    return [
        *(Histogram(name, "x", "values", Bins.of(values), mark=(254, "cut")) for name, values in samples.items()),
        Histogram("log", "x", "values", Bins.of(rng.uniform(-30, 40, 900)), is_log2=True, mark=(0, "cut")),
        Histogram("narrow log", "x", "values", Bins.of(rng.uniform(9, 9.01, 900)), is_log2=True),
        Histogram("billions", "x", "values", Bins(0, 1, [12_345_678_901, 1, 0, 5_000_000_000])),
        Bars("89 elements", "atoms", elements),
        Bars("no bars", "atoms", {}),
        Bars("zeros", "frames", {"energy": 0}, whole=0),
        Bars("long names", "frames", {f"a_long_name_of_a_config_type_{n}": 10**n for n in range(12)}, whole=10**11),
        Bars("too many", "frames", {f"type {n}": n for n in range(50)}),
    ]
