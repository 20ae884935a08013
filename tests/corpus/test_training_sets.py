"""Shuffling, mixing and packing in `corpus`. With the `bytes` tokenizer, an item spells its own text."""

import random
import re
from collections import Counter
from itertools import chain, permutations

import numpy as np
import pytest

import shardmill
from helpers.support import XLMR, computed, data_files, items_of, sentences, summary_of, write_lines
from shardmill.arrange import packing
from shardmill.arrange.mixing import Passes, salt_of
from shardmill.arrange.records import IDS, Records
from shardmill.errors import InputError
from shardmill.outputs.inspection import DataSets
from shardmill.ragged import Ragged


def documents(name, count, longest=40):
    rng = random.Random(name)
    return [f"{name}{number}." + "x" * rng.randrange(longest) for number in range(count)]


@pytest.fixture
def job(tmp_path):
    texts = {"a": documents("a", 900), "b": documents("b", 200), "c": documents("c", 30)}
    paths = {name: write_lines(tmp_path / f"{name}.txt", lines) for name, lines in texts.items()}

    def run(output="out", **options):
        given = {"sources": paths, "tokenizer": "bytes", "append_eod": False, "runner": "inline", "shard_size": "8kB"}
        given |= options
        return shardmill.run("corpus", output=tmp_path / output, **given)

    run.texts, run.paths, run.all = texts, paths, list(chain(*texts.values()))
    run.items = lambda stem="corpus": [bytes(item).decode() for item in items_of(tmp_path / "out" / stem)]
    return run


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr(packing, "WINDOW_TOKENS", 3000)


def test_without_a_shuffle_sources_are_written_one_after_another(job):
    assert job(shuffle=False)["details"]["sources"]["b"]["passes"] == 1
    assert job.items() == job.all


def test_a_shuffle_is_a_permutation_across_sources_and_follows_the_seed(job):
    job()
    first = job.items()
    assert sorted(first) == sorted(job.all)
    places = np.argsort(np.argsort([job.all.index(item) for item in first]))
    assert abs(np.corrcoef(places, np.arange(len(first)))[0, 1]) < 0.1
    assert "tokenize" not in computed(job(shuffle=True, seed=1))
    assert job.items() != first


class Four:
    def load(self):
        return Records({"origin": np.arange(4)}, {IDS: Ragged.from_rows([[1]] * 4)})


def test_every_order_is_equally_likely():
    keys = (Passes(Four(), salt_of(seed, "a"), 0, 0, 1, None, tokens=4).with_places()[1] for seed in range(2400))
    seen = Counter(tuple(np.argsort(each).tolist()) for each in keys)
    chi_squared = sum((seen[order] - 100) ** 2 / 100 for order in permutations(range(4)))
    assert chi_squared < 49.7  # p = 0.001 at 23 degrees of freedom


@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": True},
        {"weights": {"a": 1, "b": 1, "c": 1}},
        {"shuffle": True, "alpha": 0.3, "pack": "whole", "seq_len": 32, "valid_fraction": 0.1},
        {"shuffle": True, "total_tokens": "9k", "pack": "concat", "seq_len": 50, "format": "nanogpt"},
        {"format": "parquet"},
    ],
)
def test_the_bytes_do_not_depend_on_the_shard_size(job, tmp_path, small_windows, options):
    job("small", shard_size="2kB", **options)
    job("large", shard_size="1MB", **options)
    assert data_files(tmp_path / "small") == data_files(tmp_path / "large")


@pytest.mark.parametrize("seed", range(3))
def test_each_source_has_its_share_and_is_repeated_evenly(job, seed):
    weights = {"a": 0.2, "b": 0.5, "c": 0.3}
    summary = job(weights=weights, total_tokens="40k", seed=seed, shuffle=True)
    times = Counter(job.items())
    for name, weight in weights.items():
        tokens = sum(len(text) * times[text] for text in job.texts[name])
        assert tokens == summary["details"]["sources"][name]["tokens"] == pytest.approx(40_000 * weight, rel=0.01)
        passes = int(summary["details"]["sources"][name]["passes"])
        assert {times[text] for text in job.texts[name]} == {passes, passes + 1}
    assert summary["counts"] == {
        "read": 1130,
        "repeated": times.total() - len(times),
        "kept": times.total(),
        "dropped": {"not_sampled": 1130 - len(times)},
    }
    assert any("passes over the source `c`" in warning for warning in summary["warnings"])
    assert summary["findings"] == []


@pytest.mark.parametrize("alpha", [0, 0.5])
def test_alpha_gives_shares_by_a_power_of_the_size(job, alpha):
    powers = {name: len("".join(texts)) ** alpha for name, texts in job.texts.items()}
    for name, source in job(alpha=alpha)["details"]["sources"].items():
        assert source["share"] == pytest.approx(powers[name] / sum(powers.values()), rel=0.01)


def test_megatron_is_told_not_to_split_a_set_with_repeats(job, tmp_path):
    out = tmp_path / "out"
    assert job()["train_command"].endswith(f"--data-path {out}/corpus --split 99,1,0")
    assert job(alpha=0)["train_command"].endswith(f"--data-path {out}/corpus --split 100,0,0")
    with_validation = job(alpha=0, valid_fraction=0.1)["train_command"]
    assert with_validation.endswith(f"--train-data-path {out}/corpus --valid-data-path {out}/valid")


def test_validation_items_are_held_out_before_mixing(job):
    job(valid_fraction=0.2)
    valid = job.items("valid")
    job(valid_fraction=0.2, shuffle=True, weights={"a": 0, "b": 1, "c": 5})
    assert job.items("valid") == [text for text in valid if not text.startswith("a")]
    assert not set(valid) & set(job.items())


@pytest.mark.parametrize("seq_len", [1, 7, 64, 1000])
def test_concat_cuts_the_stream_and_counts_the_tail(job, tmp_path, small_windows, seq_len):
    summary, stream = job(pack="concat", seq_len=seq_len, shuffle=False), "".join(job.all)
    end = len(stream) - len(stream) % seq_len
    assert job.items() == [stream[start : start + seq_len] for start in range(0, end, seq_len)]
    assert summary["details"]["packing"]["dropped_tokens"] == len(stream) - end
    starts = np.cumsum([0, *map(len, job.all)])[:-1]
    assert summary["counts"]["dropped"].get("packing_tail", 0) == np.count_nonzero(starts >= end)
    if summary["counts"]["dropped"]:
        in_tail = [job.all[n] for n in np.flatnonzero(starts >= end)]
        rows = [row.split("\t") for row in (tmp_path / "out/dropped_packing_tail.tsv").read_text().splitlines()[1:]]
        assert [job.texts[path[-5]][int(line) - 1] for path, line in rows] == in_tail
    piece_ends = np.cumsum(np.fromfile(tmp_path / "out/corpus.doclens", "<u4"))
    assert {0, *piece_ends.tolist()} == {*starts[starts < end].tolist(), *range(0, end + 1, seq_len)}


@pytest.mark.parametrize("seq_len", [16, 100])
def test_whole_cuts_only_what_is_longer_than_an_item(job, tmp_path, small_windows, seq_len):
    summary = job(pack="whole", seq_len=seq_len, shuffle=True)
    stream, ends = "".join(job.items()), np.cumsum(np.fromfile(tmp_path / "out/corpus.doclens", "<u4")).tolist()
    pieces = [stream[start:stop] for start, stop in zip([0, *ends], ends, strict=False)]
    assert sorted(pieces) == sorted(text[at : at + seq_len] for text in job.all for at in range(0, len(text), seq_len))
    assert max(map(len, job.items())) <= seq_len
    assert summary["details"]["packing"]["cut_documents"] == sum(len(text) > seq_len for text in job.all)


@pytest.mark.parametrize("shuffle", [True, False])
def test_no_item_holds_two_copies_of_a_document(job, shuffle):
    summary = job(pack="whole", seq_len=200, total_tokens=3 * len("".join(job.all)), shuffle=shuffle)
    names = [re.findall(r"[abc]\d+\.", item) for item in job.items()]
    assert Counter(Counter(chain(*names)).values()) == {3: len(job.all)}
    assert all(len(set(of_item)) == len(of_item) for of_item in names)
    assert summary["details"]["packing"]["fill"] > 0.98


@pytest.mark.parametrize("method", ["whole", "concat"])
def test_a_shuffle_scatters_the_pieces_of_a_long_document(job, tmp_path, method):
    book = "".join(f"<{number:08}>" for number in range(300))
    job(sources={"a": job.paths["a"], "book": write_lines(tmp_path / "book.txt", [book])}, pack=method, seq_len=50)
    pages = [(n, int(found[1])) for n, item in enumerate(job.items()) if (found := re.search(r"<(\d{8})>", item))]
    assert len(pages) >= 60
    assert abs(np.corrcoef(np.transpose(pages))[0, 1]) < 0.4
    assert np.mean(np.diff([place for place, _ in pages]) == 1) < 0.3


def test_a_source_without_weight_plays_no_part(job, tmp_path, plots):
    job("alone", sources={"c": job.paths["c"]}, strict=True)
    sources = {"c": job.paths["c"], "junk": write_lines(tmp_path / "junk.txt", ["again"] * 9000)}
    assert job(sources=sources, weights={"c": 1, "junk": 0}, strict=True)["counts"]["read"] == 30
    assert data_files(tmp_path / "out") == data_files(tmp_path / "alone")
    assert plots["Document lengths"].y_label == "documents"
    job(total_tokens="2k")
    assert plots["Document lengths"].y_label == "documents before mixing"


@pytest.mark.parametrize("packing", [{}, {"pack": "whole", "seq_len": 100}])
def test_inspect_traces_an_item_to_its_lines(job, tmp_path, small_windows, packing):
    job(shuffle=True, alpha=0.5, **packing)
    items = job.items()
    for number in 0, 57, len(items) - 1:
        places = [
            place.split(", line ") for place in DataSets.at(str(tmp_path / "out")).item("corpus", number)["source"]
        ]
        texts = [job.texts[path[-5]][int(line) - 1] for path, line in places]
        assert set(texts) == {text for text in job.all if text in items[number]}


def test_infoxlm_blocks_are_whole_sentences_of_one_source_in_order(tmp_path):
    lines = {name: [f"{name} {line}" for line in sentences(60, name)] for name in ("en", "de")}
    sources = {name: write_lines(tmp_path / name, text) for name, text in lines.items()}
    job = {"sources": sources, "tokenizer": XLMR, "runner": "inline", "shard_size": "2kB"}
    shardmill.run("corpus", output=tmp_path / "plain", format="fairseq", shuffle=False, **job)
    expected = [[0]]
    for number, item in enumerate(items_of(tmp_path / "plain/train")):
        if number == 60 or len(expected[-1]) + len(item) - 1 > 128:
            expected.append([0])
        expected[-1] += item[1:]
    summary = shardmill.run("corpus", output=tmp_path / "out", format="infoxlm", seq_len=128, **job)
    assert expected != items_of(tmp_path / "out/train.0")
    assert sorted(expected) == sorted(items_of(tmp_path / "out/train.0"))
    assert summary["counts"]["kept"] == 120


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": {"a": 1, "b": 1, "z": 1}}, "`z`, which is not a source"),
        ({"weights": {"a": 1}}, "no weight for the source `b`"),
        ({"weights": ["a=much"]}, "expected NAME=WEIGHT"),
        ({"weights": {"a": 1, "b": 1, "c": 1}, "alpha": 0.5}, "not both"),
        ({"total_tokens": "many"}, "such as 500M"),
        ({"total_tokens": "1"}, "too few for a single record"),
        ({"total_tokens": "10B"}, r"`a` has [\d,]+ tokens, and would be repeated [\d,]+ times.* --max_passes 1,000"),
        ({"total_tokens": "900T", "max_passes": 10**12}, r"needs about [\d.]+PB on the disk of"),
        ({"match": "elsewhere"}, "--match needs --format infoxlm"),
        ({"seq_len": 64}, "no effect without packing.*--seq_len 0"),
        ({"pack": "whole"}, "--pack and --seq_len go together"),
        ({"pack": "concat", "seq_len": 10**6}, "too few tokens"),
        ({"format": "nanogpt", "tokenizer": XLMR}, "uint16"),
        ({"format": "infoxlm"}, "needs a SEP token"),
    ],
)
def test_bad_options_leave_the_earlier_output_whole(job, tmp_path, options, message):
    job()
    before = data_files(tmp_path / "out")
    with pytest.raises(InputError, match=message):
        job(**options)
    assert data_files(tmp_path / "out") == before


def test_the_command_on_a_pool_writes_the_same_bytes_from_yaml(job, tmp_path):
    job(shuffle=True, weights={"a": 1, "b": 2, "c": 0.5}, pack="whole", seq_len=64)
    lines = ["sources:", *(f"  {name}: {path}" for name, path in job.paths.items()), "weights: {a: 1, b: 2, c: 0.5}"]
    config = write_lines(tmp_path / "job.yaml", [*lines, "shuffle: true", "pack: whole", "seq_len: 64"])
    summary_of(
        "corpus",
        "--config",
        config,
        "--tokenizer",
        "bytes",
        "--no-append_eod",
        "--shard_size",
        "9kB",
        "--output",
        tmp_path / "pool",
    )
    assert data_files(tmp_path / "pool") == data_files(tmp_path / "out")


@pytest.mark.parametrize("tokenizer", ["bytes", "FacebookAI/roberta-base"])
def test_nanogpt_has_no_dictionary_and_no_warning_of_one(job, tmp_path, tokenizer):
    assert "dict.txt" not in str(job(format="nanogpt", tokenizer=tokenizer)["warnings"])
    assert not (tmp_path / "out/dict.txt").exists()
