import json
import random
import re

import pytest

import shardmill
from flows.asm import asm
from flows.corpus import corpus
from flows.tlm import tlm
from helpers.support import (
    BERT,
    command,
    computed,
    data_files,
    items_of,
    listed_lines,
    sentences,
    snapshot,
    summary_of,
    write_lines,
)
from shardmill.arrange import repeats
from shardmill.errors import InputError
from shardmill.steps.pairs import checks


def run_tlm(folder, sources, targets, output="out", **options):
    inputs = {"input_src": write_lines(folder / "a", sources), "input_trg": write_lines(folder / "b", targets)}
    return tlm(**inputs, output=folder / output, runner="inline", model_name=BERT, shuffle=False, **options)


def origin(folder, name, item):
    return shardmill.inspect(folder, set=name, item=item)["source"]


@pytest.fixture
def news(shared_data):
    return [(shared_data / f"ntrex/{name}.txt").read_text().split("\n")[:-1] for name in ("eng", "deu")]


def test_strict_passes_clean_text_and_publishes_nothing_after_a_slip(tmp_path, news):
    english, german = news
    assert run_tlm(tmp_path, english, german, strict=True)["findings"] == []
    before = snapshot(tmp_path / "out")
    write_lines(tmp_path / "b", [*german[:700], "Eine Zeile zu viel.", *german[700:1300], *german[1301:]])
    arguments = ["tlm", "--input_src", "a", "--input_trg", "b", "--output", "out", "--model_name", BERT]
    done = command(*arguments, "--runner", "inline", "--strict", cwd=tmp_path)
    assert done.returncode == 2
    assert "a, lines 70" in done.stderr
    assert "1 line later than its source (shift +1)" in done.stderr
    assert snapshot(tmp_path / "out") == before


def test_a_slip_is_one_finding_across_shards_and_tasks(tmp_path, news, monkeypatch):
    english, german = news
    slipped = [*german[:700], *german[702:1302], "Eins.", "Zwei.", *german[1302:]]
    whole = run_tlm(tmp_path, english, slipped)
    monkeypatch.setattr(checks, "ROWS_PER_TASK", 500)
    cut = run_tlm(tmp_path, english, slipped, shard_size="9KB")
    [finding] = [finding for finding in whole["findings"] if "misaligned" in finding]
    assert "2 lines earlier" in finding
    assert cut["stages"]["align"]["computed"] == 4
    assert cut["findings"] == whole["findings"]
    assert finding in whole["warnings"]
    assert json.loads((tmp_path / "out/manifest.json").read_text())["findings"] == whole["findings"]


def test_fairseqs_command_checks_pairs_as_tlm_does(tmp_path, news):
    english, german = news
    slipped = [*german[:700], *german[701:1300], "Eins.", *german[1300:]]
    odd = [("Same.", "Same."), ("Yes.", "Ja, das ist so und nicht anders.")] * 25
    for suffix, lines, further in zip(("en", "de"), (english, slipped), zip(*odd, strict=True), strict=True):
        write_lines(tmp_path / f"train.{suffix}", [*lines, *further])
    arguments = "-s en -t de --trainpref train --runner inline --shard_size 90kB"
    slip, duplicates, identical, ratio = summary_of("fairseq", *arguments.split(), cwd=tmp_path)["findings"]
    assert re.search(r"train.en, lines (69|70)\d to 1(29|30)\d: each translation is 1 line earlier", slip)
    assert duplicates.startswith("Duplicate pairs: 48 of 2,047")
    assert re.search("identical: 2[5-9] of 2,047", identical)
    assert ratio.startswith("Pairs with a length ratio over 5")


def test_each_count_names_its_first_line(tmp_path):
    pairs = [
        ("a b", "c d"),
        ("", "x"),
        ("e", "e"),
        ("a b", "c d"),
        ("a", "b c d e f g"),
        ("a", "b ☃ ☃"),
        ("a " * 9, "b " * 9),
    ]
    summary = run_tlm(tmp_path, *zip(*pairs, strict=True), max_pos=8, shard_size="12B")
    counted = ["duplicate_pairs", "identical_sides", "extreme_ratios", "truncated_pairs", "unknown_tokens"]
    assert [summary["details"][name] for name in counted] == [1, 1, 1, 1, 2]
    for finding, line in zip(summary["findings"], ["4, which repeats", "3.", "5.", "7.", "6."], strict=True):
        assert f"a, line {line}" in finding


@pytest.mark.parametrize("seed", range(3))
def test_filters_equal_filtering_the_text_first(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(repeats, "RECORDS_PER_TASK", 50)
    rng = random.Random(seed)
    known = [" ".join("abcdefgh"[: rng.randint(0, 8)]) + rng.choice(["", " x"]) for _ in range(20)]
    pairs = [(rng.choice(known).strip(), rng.choice(known).strip()) for _ in range(300)]
    held_out = ["a b c", "a b c d x"]
    evaluation = write_lines(tmp_path / "eval.tsv", [f" {held_out[0]}\t{held_out[1]}\r", ""])

    kept, dropped = {}, {"empty": [], "excluded": [], "ratio": [], "duplicate": []}
    for line, pair in enumerate(pairs, 1):
        short, long = sorted(len(side.split()) for side in pair)
        fails = [not short, bool({*pair} & {*held_out}), long > 2 * short, pair in kept]
        if any(fails):
            dropped[list(dropped)[fails.index(True)]].append(line)
        else:
            kept[pair] = line

    filters = {"dedup": True, "max_ratio": 2, "exclude": evaluation, "shard_size": "500B"}
    summary = run_tlm(tmp_path, *zip(*pairs, strict=True), **filters)
    assert summary["counts"]["dropped"] == {reason: len(lines) for reason, lines in dropped.items() if lines}
    for reason in dropped:
        assert listed_lines(tmp_path / f"out/dropped_{reason}.tsv") == dropped[reason]
    for item, line in list(enumerate([*kept.values()] * 2))[::7]:
        assert origin(tmp_path / "out", "train.0", item) == [f"{tmp_path}/{side}, line {line}" for side in "ab"]
    run_tlm(tmp_path, *zip(*kept, strict=True), output="plain")
    assert items_of(tmp_path / "out/train.0") == items_of(tmp_path / "plain/train.0")


def test_a_filter_tokenizes_nothing_again_and_its_listing_goes_with_it(tmp_path):
    sides = sentences(40, 1) * 2, sentences(40, 2) * 2
    run_tlm(tmp_path, *sides)
    plain = data_files(tmp_path / "out")
    assert "tokenize" not in computed(run_tlm(tmp_path, *sides, dedup=True, max_ratio=2))
    assert computed(run_tlm(tmp_path, *sides, dedup=True, max_ratio=2)) == {}
    run_tlm(tmp_path, *sides)
    assert data_files(tmp_path / "out") == plain
    with pytest.raises(InputError, match=r"Nothing is left to write.*80 excluded"):
        run_tlm(tmp_path, *sides, exclude=tmp_path / "b")


def test_exclude_matches_decomposed_accents_and_refuses_what_it_cannot_match(tmp_path):
    sides = ["Café", "Tea"], ["a", "b"]
    summary = run_tlm(tmp_path, *sides, exclude=write_lines(tmp_path / "eval.txt", ["Cafe\u0301"]))
    assert summary["counts"]["dropped"] == {"excluded": 1}
    with pytest.raises(InputError, match=r"eval\.CSV: --exclude compares whole lines"):
        run_tlm(tmp_path, *sides, exclude=write_lines(tmp_path / "eval.CSV", ["Tea,b"]))


@pytest.mark.parametrize("shard_size", ["100B", "1MB"])
def test_corpus_dedup_is_global_and_keeps_the_first(tmp_path, monkeypatch, shard_size):
    monkeypatch.setattr(repeats, "RECORDS_PER_TASK", 20)
    texts = random.Random(0).choices([*sentences(30, 0), ""], k=100)
    source = write_lines(tmp_path / "in.jsonl", ["", *(json.dumps({"text": text}) for text in texts)])
    options = {"input": source, "output": tmp_path / "out", "tokenizer": "bytes", "runner": "inline"}
    firsts = [text for text in dict.fromkeys(texts) if text]
    later = [line for line, text in enumerate(texts, 2) if text and texts.index(text) + 2 < line]

    [finding] = corpus(**options, shard_size=shard_size)["findings"]
    assert f"line {later[0]}, which repeats {source}, line {texts.index(texts[later[0] - 2]) + 2}." in finding
    summary = corpus(**options, shard_size=shard_size, dedup=True, strict=True)
    assert "tokenize" not in computed(summary)
    assert summary["counts"]["dropped"]["duplicate"] == len(later)
    assert listed_lines(tmp_path / "out/dropped_duplicate.tsv") == later
    assert items_of(tmp_path / "out/corpus") == [[*text.encode(), 0] for text in firsts]
    assert origin(tmp_path / "out", "corpus", len(firsts) - 1) == [f"{source}, line {texts.index(firsts[-1]) + 2}"]


def test_asm_finds_held_out_lines_that_are_in_train(tmp_path):
    train = [f"mov r{number} , 0x1" for number in range(50)]
    for name, lines in {
        "train": [*train, ""],
        "valid": ["ret", "", f"{train[41]} \r", train[3]],
        "test": ["ret"],
    }.items():
        write_lines(tmp_path / f"in/{name}.asm", lines)
    summary = asm(input=tmp_path / "in", output=tmp_path / "out", only_source=True, runner="inline", shard_size="99B")
    [finding] = summary["findings"]
    assert "Lines of valid that are also in train: 2 of 4" in finding
    assert f"valid.asm, line 3, which repeats {tmp_path}/in/train.asm, line 42" in finding
    assert origin(tmp_path / "out", "valid.asm-eqn.asm", 3) == [f"{tmp_path}/in/valid.asm, line 4"]
