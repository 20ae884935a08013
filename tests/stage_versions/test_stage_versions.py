"""A stage whose result changes for the same arguments must raise its version, or caches serve the old result."""

import copy

import pytest

from helpers.stage_jobs import JOBS
from helpers.stage_record import Record, every_stage, record_of, replay, rewrite, unversioned_changes
from helpers.stage_results import differences

REWRITE = "Run `make stage-record`."


def test_no_stage_has_changed_its_result_without_raising_its_version():
    record = Record.read()
    replayed = replay(record)
    if changes := unversioned_changes(record, replayed):
        pytest.fail("\n".join(changes.values()), pytrace=False)
    assert record.jobs == JOBS, f"The jobs have changed. {REWRITE}"
    assert replayed.versions == record.versions, f"The stages or their versions have changed. {REWRITE}"
    assert replayed.units() == record.units(), f"The stages' arguments have changed. {REWRITE}"


def test_the_record_has_every_stage():
    assert Record.read().results.keys() == every_stage().keys(), f"Make a job in stage_jobs.py reach each. {REWRITE}"


@pytest.fixture
def path(tmp_path):
    """A record of the tlm job alone."""
    record_of({"tlm": JOBS["tlm"]}).write(tmp_path / "record.json")
    return tmp_path / "record.json"


@pytest.fixture
def change(monkeypatch):
    """Makes a stage return one more fact."""

    def change(name, raises_version):
        stage = every_stage()[name]
        function = stage.function

        def changed(*args, **kwargs):
            return {**function(*args, **kwargs), "new": 1}

        changed.__module__ = function.__module__
        monkeypatch.setattr(stage, "function", changed)
        monkeypatch.setattr(stage, "version", stage.version + raises_version)

    return change


def blamed(path):
    record = Record.read(path)
    return list(unversioned_changes(record, replay(record)))


def test_a_change_upstream_is_not_blamed_on_later_stages(path, change):
    change("tokenizing.tokenize", raises_version=False)
    assert blamed(path) == ["tokenizing.tokenize"]


def test_neither_a_change_upstream_nor_new_input_hides_a_change_in_a_later_stage(path, change):
    change("tokenizing.tokenize", raises_version=True)
    change("write.binarize", raises_version=False)
    job, before = copy.deepcopy(JOBS["tlm"]), path.read_text()
    job["inputs"]["memory://job/a.txt"] = job["inputs"]["memory://job/a.txt"].replace("mill", "Korn")
    assert blamed(path) == ["write.binarize"]
    with pytest.raises(SystemExit, match=r"write\.binarize gives another result .* `new`"):
        rewrite(path, {"tlm": job})
    assert path.read_text() == before


def test_a_change_under_a_raised_version_is_recorded(path, change):
    version = Record.read(path).versions["tlm.pair"]
    change("tlm.pair", raises_version=True)
    rewrite(path, {"tlm": JOBS["tlm"]})
    record = Record.read(path)
    assert record.versions["tlm.pair"] == version + 1
    assert {result["facts"]["new"] for result in record.results["tlm.pair"].values()} == {1}
    assert replay(record).units() == record.units()


@pytest.mark.parametrize(
    ("one", "other", "agree"),
    [
        (0.1 + 0.2, 0.3, True),
        (1e-17, -0.0, True),
        ("{1: -13.600000000000001}", "{1: -13.6}", True),
        (0.3, 0.300001, False),
        (2**63, 2**63 + 1, False),
        (1, 1.0, False),
        ([0.5], [0.5, 0.5], False),
    ],
)
def test_only_the_rounding_of_floats_is_forgiven(one, other, agree):
    first, second = ({"facts": {"value": value}, "blobs": {}} for value in (one, other))
    assert differences(first, second) == ([] if agree else ["the fact `value`"])
