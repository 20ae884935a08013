import numpy as np
import pytest

from shardmill.errors import InputError
from shardmill.runtime import run
from shardmill.runtime.stage import Batch, stage
from shardmill.storage import threads
from shardmill.storage.publishing.output import Output


def attempts_until_done(cache, monkeypatch, errors):
    pauses = []
    monkeypatch.setattr(threads.time, "sleep", pauses.append)

    @stage(version=1)
    def fragile(sink):
        sink.array("numbers", np.arange(3))
        if errors:
            raise errors.pop()
        return {}

    [[receipt]] = run.run_inline([Batch("fragile", [fragile()], cache)])
    return receipt["numbers"].tolist(), pauses


def test_a_passing_fault_is_retried_with_backoff(cache, monkeypatch, tmp_path):
    assert attempts_until_done(cache, monkeypatch, [OSError(), OSError()]) == ([0, 1, 2], [0.5, 1.0])
    assert not list(tmp_path.rglob("*.tmp"))


def test_bad_input_is_not_retried(cache, monkeypatch):
    with pytest.raises(InputError):
        attempts_until_done(cache, monkeypatch, [InputError("bad")])


def test_a_programming_error_is_not_retried(cache, monkeypatch):
    with pytest.raises(KeyError):
        attempts_until_done(cache, monkeypatch, [KeyError("typo")])


def test_the_key_holds_the_version_and_every_argument(cache):
    def double(sink, number, factor=2):
        return {"result": number * factor}

    first, second = stage(version=1)(double), stage(version=2)(double)
    works = [first(1), first(1), first(2), first(1, factor=3), second(1)]
    assert [work.execute(cache).cached for work in works] == [False, True, False, False, False]


def test_clean_frees_a_part_whatever_its_name(tmp_path, call):
    cache = Output.at(f"{tmp_path}/").cache()
    cache.fetch("write", "0" * 32, lambda sink: sink.part("_labels.bin", b"1234") or {})
    assert "in 2 files" in call("clean", tmp_path)
