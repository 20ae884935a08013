"""Shuffling and mixing in `tlm`, and its XlCo layout. Every sentence starts with a word that says where it is from."""

import json
import random
import re
from collections import Counter
from itertools import chain

import numpy as np
import pytest

import shardmill
from helpers.support import XLMR, computed, data_files, flags, items_of, summary_of, write_lines
from shardmill.errors import InputError, redact
from shardmill.formats.indexed import IndexedFile
from shardmill.outputs.inspection import DataSets

SIZES = {"a": 600, "b": 150, "c": 30}
CLS, SEP = "[CLS]", "[SEP]"


def pairs_of(name):
    rng = random.Random(name)
    lengths = [rng.randrange(12) for _ in range(SIZES[name])]
    return [tuple(f"{name}{n}{side}" + " x" * length for side in "st") for n, length in enumerate(lengths)]


PAIRS = {name: pairs_of(name) for name in SIZES}
ALL = list(chain(*PAIRS.values()))
VOCABULARY = ["[PAD]", "[UNK]", CLS, SEP, "[MASK]", "x", *(side.split()[0] for side in chain(*ALL))]


def joined(first, second):
    return f"{CLS} {first} {SEP} {second} {SEP}"


def both_ways(pairs):
    return [joined(a, b) for a, b in pairs] + [joined(b, a) for a, b in pairs]


def apart(pairs):
    return [f"{CLS} {side} {SEP}" for side in chain(*pairs)]


def two_files(folder, name, pairs):
    sides = zip(("src", "trg"), zip(*pairs, strict=True), strict=True)
    return ",".join(str(write_lines(folder / f"{name}.{suffix}", lines)) for suffix, lines in sides)


@pytest.fixture
def job(tmp_path):
    sources = {name: two_files(tmp_path, name, PAIRS[name]) for name in "ab"}
    sources["c"] = write_lines(tmp_path / "c.tsv", map("\t".join, PAIRS["c"]))
    vocabulary = f"{write_lines(tmp_path / 'vocab.txt', VOCABULARY)}#cased"

    def run(output="out", **options):
        given = {"sources": sources, "model_name": vocabulary, "runner": "inline", "shard_size": "8kB"} | options
        return shardmill.run("tlm", output=tmp_path / output, **given)

    run.sources, run.vocabulary = sources, vocabulary
    run.items = lambda: [" ".join(VOCABULARY[id] for id in item) for item in items_of(tmp_path / "out/train.0")]
    return run


def test_without_a_shuffle_sources_give_the_plain_order(job):
    job(shuffle=False)
    assert job.items() == both_ways(ALL)


def test_a_shuffle_permutes_all_items_and_parts_the_two_directions(job):
    job()
    first = job.items()
    assert sorted(first) == sorted(both_ways(ALL))
    forward, backward = np.reshape([first.index(item) for item in both_ways(ALL)], (2, -1))
    assert np.abs(np.corrcoef([forward, backward, np.arange(len(ALL))]) - np.eye(3)).max() < 0.12
    assert not {"tokenize", "pair", "truncate"} & computed(job(shuffle=True, seed=1)).keys()
    assert job.items() != first


def test_plain_inputs_can_be_shuffled_after_the_filters(job, tmp_path):
    source, target = two_files(tmp_path, "plain", [("a0s", ""), *PAIRS["b"], *PAIRS["b"]]).split(",")
    summary = job(sources=[], input_src=source, input_trg=target, dedup=True, directions="forward")
    assert job.items() != sorted(job.items()) == sorted(joined(*pair) for pair in PAIRS["b"])
    assert summary["counts"] == {"read": 301, "kept": 150, "dropped": {"empty": 1, "duplicate": 150}}


@pytest.mark.parametrize(("layout", "items_of_pairs"), [("tlm", both_ways), ("xlco", apart)])
def test_shares_are_of_the_tokens_written_and_pairs_are_taken_whole(job, tmp_path, layout, items_of_pairs):
    weights = {"a": 0.2, "b": 0.5, "c": 0.3}
    summary = job(weights=weights, total_tokens="30k", shuffle=True, layout=layout)
    times, taken = Counter(job.items()), Counter()
    for name, weight in weights.items():
        source = summary["details"]["sources"][name]
        tokens = sum(len(item.split()) * times[item] for item in items_of_pairs(PAIRS[name]))
        assert tokens == source["tokens"] == pytest.approx(30_000 * weight, rel=0.01)
        for pair in PAIRS[name]:
            [taken[pair]] = {times[item] for item in items_of_pairs([pair])}
        assert {taken[pair] for pair in PAIRS[name]} == {int(source["passes"]), int(source["passes"]) + 1}
        assert source["records"] == sum(taken[pair] for pair in PAIRS[name])
    assert summary["counts"] == {
        "read": len(ALL),
        "repeated": taken.total() - len(+taken),
        "kept": taken.total(),
        "dropped": {"not_sampled": len(ALL) - len(+taken)},
    }
    assert any("passes over the source `c`" in warning for warning in summary["warnings"])
    assert json.loads((tmp_path / "out/manifest.json").read_text())["details"]["sources"].keys() == weights.keys()
    assert "Sources" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    "options", [{"alpha": 0.3}, {"alpha": 0.7, "shuffle": True}, {"shuffle": True, "layout": "xlco"}]
)
def test_the_bytes_do_not_depend_on_the_shard_size(job, tmp_path, options):
    job("small", shard_size="2kB", **options)
    job("large", shard_size="1MB", **options)
    assert data_files(tmp_path / "small") == data_files(tmp_path / "large")


def test_xlco_alternates_the_sides_and_a_shuffle_keeps_them_together(job):
    job(layout="xlco", shuffle=False)
    assert job.items() == apart(ALL)
    job(layout="xlco")
    items = job.items()
    assert items != apart(ALL)
    assert sorted(zip(items[::2], items[1::2], strict=True)) == sorted(tuple(apart([pair])) for pair in ALL)


def test_legacy_xlco_wraps_each_encoding_again_and_keeps_empty_sides(tmp_path):
    from transformers import AutoTokenizer

    pairs = [("one", "eins"), ("", "x"), ("two </s>", "</s>"), ("a sentence that is far too long", "a </s> b")]
    job = {"sources": {"a": two_files(tmp_path, "a", pairs)}, "layout": "xlco", "legacy": True, "max_pos": 7}
    shardmill.run("tlm", output=tmp_path / "out", runner="inline", **job)
    expected = []
    for ids in AutoTokenizer.from_pretrained(XLMR)(list(chain(*pairs)))["input_ids"]:
        while ids[-1] == 2:
            ids.pop()
        expected.append([0, *ids[:5], 2])
    assert items_of(tmp_path / "out/train.0") == expected
    assert IndexedFile(tmp_path / "out/train.0").dtype == "uint32"


@pytest.mark.parametrize("layout", ["tlm", "xlco"])
def test_inspect_traces_an_item_to_both_sides(job, tmp_path, layout):
    job(shuffle=True, alpha=0, layout=layout)
    output = DataSets.at(str(tmp_path / "out"))
    for number, item in list(enumerate(job.items()))[::151]:
        word = item.split()[1]
        files = str(job.sources[word[0]]).split(",")
        assert output.item("train.0", number)["source"] == [f"{file}, line {int(word[1:-1]) + 1}" for file in files]


def test_one_file_can_be_a_side_of_several_pairs(job, tmp_path):
    english = job.sources["b"].split(",")[0]
    other = write_lines(tmp_path / "other", [target for _, target in PAIRS["a"][:150]])
    job(
        sources=[f"x={job.sources['b']}", f"x={english},{other}", f"y={other},{english}"],
        directions="forward",
        shuffle=False,
    )
    crossed = [(source, target) for (source, _), (_, target) in zip(PAIRS["b"], PAIRS["a"], strict=False)]
    assert job.items() == [joined(*pair) for pair in [*PAIRS["b"], *crossed, *(pair[::-1] for pair in crossed)]]


def test_a_file_that_is_cut_differently_for_each_partner_keeps_its_line_numbers(job, tmp_path):
    english = job.sources["a"].split(",")[0]
    longer = write_lines(tmp_path / "longer", [target + " x" * 9 for _, target in PAIRS["a"]])
    job(
        sources={"x": job.sources["a"], "y": f"{english},{longer}"},
        shard_size="3kB",
        directions="forward",
        shuffle=False,
    )
    output = DataSets.at(str(tmp_path / "out"))
    for number in range(0, 1200, 109):
        assert output.item("train.0", number)["source"][0] == f"{english}, line {number % 600 + 1}"


def test_each_source_is_searched_for_slips_by_itself(job, tmp_path):
    """Searched as one input, the short source would be too little evidence."""
    sources, targets = zip(*PAIRS["b"], strict=True)
    unrelated = two_files(tmp_path, "unrelated", zip(sources, targets[::-1], strict=True))
    summary = job(sources={"a": job.sources["a"], "bad": unrelated, "b": job.sources["b"]})
    [finding] = [finding for finding in summary["findings"] if "translations" in finding]
    assert re.search(r"unrelated.src, lines 1 to 1[0-5]\d:", finding), finding


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sources": ["a=x,y,z"]}, "expected a=SRC,TRG"),
        ({"sources": ["a=x,"]}, "expected a=SRC,TRG"),
        ({"input_tsv": "x"}, "not both"),
        ({"weights": {"a": 1, "b": 1, "z": 1}}, "`z`, which is not a source"),
        ({"layout": "xlco", "max_length": 9}, "use --max_pos"),
        ({"total_tokens": "1"}, "too few for a single record"),
    ],
)
def test_bad_options_leave_the_earlier_output_whole(job, tmp_path, options, message):
    job()
    before = data_files(tmp_path / "out")
    with pytest.raises(InputError, match=message):
        job(**options)
    assert data_files(tmp_path / "out") == before


def test_a_source_with_no_pair_left_is_named(job, tmp_path):
    with pytest.raises(InputError, match="source `c` has no records left"):
        job(exclude=job.sources["c"])


def test_a_comma_in_a_path_can_be_matched_by_a_glob(job, tmp_path):
    job.sources["c"].rename(tmp_path / "c,d.tsv")
    job(sources={"c": tmp_path / "c?d.tsv"}, shuffle=False)
    assert job.items() == both_ways(PAIRS["c"])


@pytest.mark.parametrize("url", ["ftp://me:secret@host/{}", "https://host/{}?signature=secret"])
def test_credentials_are_removed_from_both_sides_of_a_source(url):
    scheme = url.partition(":")[0]
    assert redact(f"a={url.format('en')},{url.format('de')}") == f"a={scheme}://host/en,{scheme}://host/de"


def test_the_command_on_a_pool_writes_the_same_bytes(job, tmp_path):
    options = {"shuffle": True, "alpha": 0.5, "layout": "xlco"}
    job(**options)
    options |= {"sources": [f"{name}={path}" for name, path in job.sources.items()], "model_name": job.vocabulary}
    summary_of("tlm", *flags(options), "--output", tmp_path / "pool")
    assert data_files(tmp_path / "pool") == data_files(tmp_path / "out")
