"""`--filter`: the user's own function."""

import json
import sys
import threading

import pytest

import shardmill
from helpers.support import BERT, computed, data_files, items_of, summary_of, write_lines
from shardmill.errors import InputError

TEXTS = ["one", "two words", "", "drop this", "shout this", "five"]
RULES = "def keep(text):\n    return text.upper() if 'shout' in text else 'drop' not in text\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    write_lines(tmp_path / "in.txt", TEXTS)
    yield tmp_path
    for name in "rules", "limits":
        sys.modules.pop(name, None)


def run(function, **options):
    job = {"input": "in.txt", "output": "out", "tokenizer": "bytes", "runner": "inline", "shard_size": 20}
    return shardmill.run("corpus", filter=function, **job | options)


def written():
    return [bytes(item[:-1]).decode() for item in items_of("out/corpus")]


def test_a_named_function_keeps_drops_and_replaces(folder):
    (folder / "rules.py").write_text(RULES)
    assert run("rules:keep")["counts"] == {"read": 6, "kept": 4, "dropped": {"empty": 1, "filtered": 1}}
    assert written() == ["one", "two words", "SHOUT THIS", "five"]
    assert (folder / "out/dropped_filtered.tsv").read_text().endswith("in.txt\t4\t\t\n")
    assert set(computed(run("rules.py:keep"))) == {"apply_step"}
    assert not list(folder.glob("out/.shardmill/cache/call_filter/*"))


def test_editing_the_module_or_one_that_it_imports_takes_effect(folder):
    (folder / "rules.py").write_text("from limits import LEAST\nkeep = lambda text: len(text) > LEAST\n")
    (folder / "limits.py").write_text("LEAST = 3\n")
    assert run("rules:keep")["counts"]["kept"] == 4
    (folder / "limits.py").write_text("LEAST = 4\n")
    assert run("rules:keep")["counts"]["kept"] == 3
    (folder / "rules.py").write_text("from limits import LEAST\nkeep = lambda text: len(text) < LEAST\n")
    assert run("rules:keep")["counts"]["kept"] == 1
    with (folder / "rules.py").open("a") as module:
        module.write("# A comment changes no verdict.\n")
    assert set(computed(run("rules:keep"))) == {"apply_step"}


def test_a_closure_may_change_between_runs(folder):
    def longer_than(least):
        return lambda text: len(text) > least

    assert run(longer_than(3))["counts"]["kept"] == 4
    assert set(computed(run(longer_than(3)))) == {"apply_step"}
    assert run(longer_than(4))["counts"]["kept"] == 3
    assert json.loads((folder / "out/manifest.json").read_text())["options"]["filter"].endswith("<lambda>")


def test_a_data_file_that_the_function_reads_counts_unless_a_version_is_given(folder):
    (folder / "rules.py").write_text("BAD = open('bad.list').read().split()\nkeep = lambda text: text not in BAD\n")
    for bad, version, kept in ("one", "", 4), ("one five", "", 3), ("one", "1", 4), ("one five", "1", 4), ("", "2", 5):
        (folder / "bad.list").write_text(bad)
        assert run("rules:keep", filter_version=version)["counts"]["kept"] == kept
    assert computed(run("rules:keep", filter_version="2")) == {}


def test_the_other_filters_see_the_replaced_text(folder):
    write_lines(folder / "test.txt", ["a b c d"])
    new = {"one": "A b c d!", "five": "Two words."}
    counts = run(lambda text: new.get(text, text), exclude="test.txt", near_dedup=True)["counts"]
    assert counts["dropped"] == {"empty": 1, "excluded": 1, "near_duplicate": 1}


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda text: 1 / (text != "five") > 0, r"in.txt, line 6: .*ZeroDivisionError.*in <lambda>, line"),
        (lambda text: text != "five" or sys.exit(), r"in.txt, line 6: .*raised SystemExit"),
        (lambda text: text != "drop this" or 0.5, r"in.txt, line 4: .*returned 0.5"),
        (lambda text: "\ud800", r"in.txt, line 1: .*valid Unicode"),
        (lambda text: False, r"Nothing is left.*5 filtered"),
        (lambda source, target: True, r"must be a function of \(text\)"),
        (lambda text, lock=threading.Lock(): True, "cannot be sent to a worker"),  # noqa: B008
        ("keep", "expected module:function"),
        ("absent:keep", r"absent.py is not in"),
        ("json:keep", "has no attribute 'keep'"),
    ],
)
def test_a_faulty_function_is_bad_input_and_leaves_the_output_whole(folder, function, message):
    run(None)
    before = data_files(folder / "out")
    with pytest.raises(InputError, match=message):
        run(function)
    assert data_files(folder / "out") == before


def test_a_function_of_pairs_gives_what_editing_the_files_would(folder):
    def pairs(output, sources, targets, **options):
        sides = {
            "input_src": write_lines(folder / "a.txt", sources),
            "input_trg": write_lines(folder / "b.txt", targets),
        }
        return shardmill.run("tlm", **sides, output=output, model_name=BERT, runner="inline", shard_size=40, **options)

    def keep(source, target):
        return (source, f" {target.upper()} ") if "shout" in source else len(target) / len(source) > 0.4

    targets = ["eins", "zwei Wörter", "drei", "vier", "ruf das", "zwei"]
    summary = pairs("out", TEXTS, targets, filter=keep, dedup=True)
    assert summary["counts"]["dropped"] == {"empty": 1}
    targets[3] = "x"
    assert pairs("out", TEXTS, targets, filter=keep, dedup=True)["counts"]["dropped"] == {"empty": 1, "filtered": 1}
    assert (folder / "out/dropped_filtered.tsv").read_text().split()[7::2] == ["4", "4"]
    with pytest.raises(InputError, match=r"a.txt, line 1: .*a pair of strings"):
        pairs("out", TEXTS, targets, filter=lambda source, target: "ab")
    pairs("expected", ["one", "two words", "shout this", "five"], ["eins", "zwei Wörter", "RUF DAS", "zwei"])
    assert items_of("out/train.0") == items_of("expected/train.0")


@pytest.mark.outside
@pytest.mark.parametrize("runner", ["process", "dask"])
def test_workers_run_a_named_function_and_a_closure(folder, runner):
    (folder / "rules.py").write_text(RULES)
    job = ["--input", "in.txt", "--output", "out", "--tokenizer", "bytes", "--runner", runner, "--workers", 1]
    summary_of("corpus", *job, "--filter", "rules:keep", "--near_dedup", cwd=folder)
    assert written() == ["one", "two words", "SHOUT THIS", "five"]
    wanted = {"one", "five"}
    run(lambda text: text in wanted, runner=runner, workers=1)
    assert written() == ["one", "five"]
