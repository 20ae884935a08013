"""Released names behave as they did, beyond being there."""

import dataclasses
import pickle

import pytest

from shardmill.report.summary import Counts


@pytest.mark.parametrize(
    "statement",
    [
        "from tasks.findings import Found",
        "from tasks.atoms.split import *",
        "from flows.commands import serve; serve.main",
        "import flows.commands.verify; flows.commands.verify.main",
        "from shardmill.storage.cache import Cache",
        "from shardmill.storage import shards; shards.Shard.survey",
    ],
)
def test_a_released_path_may_be_a_programs_first_import(python, statement):
    assert python("-c", f"{statement}; print('imported')") == "imported"


def test_a_renamed_field_can_be_given_read_and_replaced():
    from shardmill.runtime.run import Outcome

    outcome = Outcome({}, Counts(1, 1, {}), beside={"a": 1})
    assert outcome.beside == outcome.outside_files == {"a": 1}
    assert dataclasses.replace(outcome, beside={"b": 2}).outside_files == {"b": 2}
    with pytest.raises(dataclasses.FrozenInstanceError):
        outcome.beside = {}


def test_a_renamed_attribute_can_be_set(cache):
    from shardmill.runtime.run import Run

    run = Run(None, 1, cache, None)
    run.surveys = {"piece": ("digest", 1)}
    assert run.piece_digests == {"piece": ("digest", 1)}


def test_a_function_with_a_renamed_argument_obeys_it_and_still_pickles(tmp_path):
    from shardmill.storage.assemble import assemble
    from shardmill.storage.receipts import Sink

    with Sink(str(tmp_path / "result")) as sink:
        sink.part("first", b"one ")
        sink.part("second", b"two")
    parts = list(sink.finished_blobs().values())
    pickle.loads(pickle.dumps(assemble))(parts, str(tmp_path / "staged"), str(tmp_path / "out"), spent={parts[0].url})()
    assert (tmp_path / "out").read_bytes() == b"one two"
    assert [path.name for path in tmp_path.glob("result.*")] == ["result.second"]


def test_a_stage_from_a_released_path_reaches_a_new_process(python, tmp_path):
    from tasks.tlm.stages import tokenize

    (tmp_path / "stage.pickle").write_bytes(pickle.dumps(tokenize))
    assert python("-c", "import pickle; print(pickle.load(open('stage.pickle', 'rb')).name)") == "tokenize"


def test_a_name_that_never_existed_is_still_an_error():
    with pytest.raises(ImportError, match="nothing"):
        from shardmill.storage.cache import nothing  # noqa: F401
    with pytest.raises(ModuleNotFoundError, match=r"tasks\.tlm\.nothing"):
        import tasks.tlm.nothing  # noqa: F401


def test_a_retired_method_works_on_the_class_and_on_an_instance():
    from shardmill.storage.line_map import Span
    from shardmill.storage.receipts import Receipt
    from tasks.findings import Found

    shard = Receipt("stage", "key", {}, {"odd": {"count": 2, "first": [1]}})
    spans = [[Span(file="a.txt", unit="line", first=1, rows=3)]]
    assert Found.total([shard], "odd", spans) == Found().total([shard], "odd", spans) == Found(2, "a.txt, line 2")
