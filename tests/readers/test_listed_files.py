"""What the lists of input files mean: which files pair up, and whether a set is whole."""

from pathlib import Path

import pytest

import shardmill
from helpers.support import write_lines
from shardmill.errors import InputError
from shardmill.storage.inputs.finding import missing_parts


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.en", "b.en", "z.de", "y.de", "both/train.txt", "both/test.txt"):
        write_lines(tmp_path / name, [f"a line of {name}"])
    Path("link.en").symlink_to("a.en")


def tlm(sources, targets, **options):
    sides = {"input_src": sources.split(), "input_trg": targets.split()}
    return shardmill.run(
        "tlm", **sides, output="out", shuffle=False, model_name="bert-base-cased", runner="inline", **options
    )


@pytest.mark.parametrize(
    ("sources", "targets"),
    [
        ("a.en b.en a.en", "z.de y.de z.de"),
        ("a.en b.en a.en", "z.de y.de"),
        ("b.en a.en", "y.de y.de z.de"),
        ("link.en b.en a.en", "z.de y.de"),
    ],
)
def test_a_repeated_file_leaves_the_pairs_as_listed(sources, targets):
    assert tlm(sources, targets)["counts"]["kept"] == 2
    places = [shardmill.inspect("out", item=item)["source"] for item in (0, 1)]
    assert [[Path(place).name[0] for place in pair] for pair in places] == [["a", "z"], ["b", "y"]]


@pytest.mark.parametrize(("sources", "targets"), [("a.en a.en", "z.de y.de"), ("a.en a.en b.en", "z.de y.de y.de")])
def test_a_file_with_two_partners_is_refused(sources, targets):
    with pytest.raises(InputError, match=r"a\.en is paired with both .*z\.de and .*y\.de"):
        tlm(sources, targets)


def test_only_the_excluded_files_may_mix_splits():
    assert tlm("a.en", "z.de", exclude="both")["findings"] == []
    assert tlm("both", "z.de")["counts"]["read"] == 1
    with pytest.raises(InputError, match="1 excluded"):
        tlm("both/test.txt", "z.de", exclude="both")


def test_a_numbered_series_with_a_gap_is_a_finding(tmp_path):
    def findings(*inputs):
        return shardmill.run("corpus", input=list(inputs), output="out", tokenizer="bytes", runner="inline")["findings"]

    names = [f"in/part-{number:05}-of-00003-{number}f.txt" for number in range(3)]
    for name in names[::2]:
        write_lines(tmp_path / name, [name])
    [finding] = findings("in")
    assert f"{names[0]} is one of 3 numbered files, but only 2" in finding
    assert findings(*names[::2]) == []
    write_lines(tmp_path / names[1], ["more"])
    assert findings("in") == findings("in/part-00000*", "in/part-0000[12]*") == []
    assert missing_parts(["a/best-3-of-5.txt", "a/001-of-002.txt", "a/002-of-002.txt"]) == []
