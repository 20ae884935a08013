"""`corpus --exclude` and `--near_dedup`."""

import json
import random
import string
import unicodedata

import numpy as np
import pyarrow.parquet
import pytest

import shardmill
from helpers.support import computed, data_files, listed_lines, write_lines
from shardmill.arrange.exchange import KEY
from shardmill.arrange.repeats import EARLIER, joined, links_of
from shardmill.errors import InputError
from shardmill.ragged import Texts
from shardmill.readers.text.base import TextBatch
from shardmill.steps.text.near_duplicate import NearDuplicate

HAN = [chr(code) for code in range(0x4E00, 0x5E00)]


def words(rng, count):
    return [f"w{rng.randrange(10**6)}" for _ in range(count)]


def run(folder, texts, output="out", **options):
    source = write_lines(folder / "in.jsonl", [json.dumps({"text": text}) for text in texts])
    return shardmill.run("corpus", input=source, output=folder / output, tokenizer="bytes", runner="inline", **options)


def listed(folder, reason, output="out"):
    return listed_lines(folder / output / f"dropped_{reason}.tsv")


def share_found(pairs):
    first, second = (
        NearDuplicate().keys(TextBatch((Texts.from_strings(side),), np.arange(len(side))))[1]
        for side in zip(*pairs, strict=True)
    )
    return (first == second).any(axis=1).mean()


@pytest.mark.parametrize("script", ["words", "han", "letters"])
def test_recall_at_a_similarity_of_nine_tenths_and_of_a_half(script):
    rng = random.Random(0)

    def units(count):
        if script == "words":
            return [f"{word} " for word in words(rng, count)]
        return rng.choices(HAN if script == "han" else string.ascii_lowercase, k=count)

    def pair(shared, own):
        """Its Jaccard similarity is shared / (shared + 2 * own)."""
        start = units(shared + 4)
        return "".join(start + units(own)), "".join(start + units(own))

    assert share_found([pair(90, 5) for _ in range(1000)]) >= 0.95
    assert share_found([pair(50, 25) for _ in range(1000)]) < 0.01


def test_unrelated_dna_is_not_alike_but_a_mutated_copy_is():
    rng = random.Random(0)
    genomes = ["".join(rng.choices("ACGT", k=10_000)) for _ in range(20)]
    assert share_found(zip(genomes[:10], genomes[10:], strict=True)) == 0
    assert share_found((genome, genome[:5000] + "N" + genome[5001:]) for genome in genomes) == 1


@pytest.mark.parametrize("seed", range(20))
def test_passing_links_back_leaves_exactly_the_first_of_each_cluster(seed):
    rng, size = random.Random(seed), 10
    pairs = [sorted(rng.sample(range(60), 2), reverse=True) for _ in range(rng.randint(5, 70))]
    first = list(range(60))
    for pair in pairs:
        merged = {first[document] for document in pair}
        first = [min(merged) if each in merged else each for each in first]

    known = [links_of(np.zeros(0), np.zeros(0))] * 6
    while pairs:
        later, earlier = np.array(pairs).T
        pairs = []
        for shard in set((later // size).tolist()):
            own = later // size == shard
            known[shard], news = joined(known[shard], links_of(later[own], earlier[own]), shard * size)
            pairs += zip(news.arrays[KEY].tolist(), news.arrays[EARLIER].tolist(), strict=True)
    dropped = {each for shard in range(6) for each in known[shard].arrays[KEY].tolist() if each // size == shard}
    assert dropped == {document for document in range(60) if first[document] != document}


def test_a_chain_of_revisions_is_one_cluster_for_any_shard_size_and_engine(tmp_path):
    rng = random.Random(1)
    stream = words(rng, 200)
    revisions = [" ".join(stream[start : start + 100]) for start in range(100)]
    texts = revisions + [" ".join(words(rng, 60)) for _ in range(20)] + ["!!!", "???", ""]
    rng.shuffle(texts)
    lines = sorted(texts.index(text) + 1 for text in revisions)
    summary = run(tmp_path, texts, near_dedup=True)
    assert listed(tmp_path, "near_duplicate") == lines[1:]
    assert summary["counts"] == {"read": 123, "kept": 23, "dropped": {"empty": 1, "near_duplicate": 99}}
    run(tmp_path, texts, "small", near_dedup=True, shard_size="4kB", engine="reference")
    assert data_files(tmp_path / "small") == data_files(tmp_path / "out")


def test_overlap_ignores_case_punctuation_and_how_accents_are_composed(tmp_path):
    held = ["Café", "don't", *words(random.Random(2), 18)]
    short = "What is the airspeed velocity?"
    texts = [
        unicodedata.normalize("NFD", "Intro: " + ", ".join(held[:13]).upper().replace("'", "’") + "!"),
        " ".join(held[:12]),
        " ".join(held[12:]),
        "x " + "\n".join(held[7:]),
        "He asked: what is the airspeed velocity of it",
        "what is the airspeed",
        "前言：水车日夜不停地转动着磨坊里的石磨。",
    ]
    questions = [" ".join(held), short, "", "我说水车日夜不停地转动着磨坊里有人"]
    evaluation = write_lines(tmp_path / "test.jsonl", [json.dumps({"question": text}) for text in questions])
    summary = run(tmp_path, texts, exclude=evaluation, exclude_key="question")
    assert listed(tmp_path, "excluded") == [1, 4, 5, 7]
    assert summary["counts"]["dropped"] == {"excluded": 4}
    run(tmp_path, texts, exclude=evaluation, exclude_key="question", exclude_ngram=12, shard_size=100)
    assert listed(tmp_path, "excluded") == [1, 2, 4, 5, 7]
    with pytest.raises(InputError, match=r"test.jsonl, line 1: .*--exclude_key"):
        run(tmp_path, texts, exclude=evaluation)


@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_a_very_short_evaluation_text_excludes_only_its_equal(tmp_path, engine):
    evaluation = write_lines(tmp_path / "test.txt", ["one two three four", "Yes.", "A", "the red mill"])
    texts = ["yes sir", "A mill", "YES!", "The red mill.", "the red mill turns", "so one two three four", "red mill"]
    run(tmp_path, texts, exclude=evaluation, engine=engine)
    assert listed(tmp_path, "excluded") == [3, 4, 6]
    with pytest.raises(InputError, match=r"Nothing is left.*1 excluded"):
        run(tmp_path, ["yes"], exclude=evaluation, engine=engine)


@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_a_symbol_keeps_two_numbers_apart(tmp_path, engine):
    texts = ["What is 12+3?", "What is 1+23?", "what is 123", "What is 12 + 3", "Add ½", "Add 12", "It's 1.5", "its 15"]
    run(tmp_path, texts, near_dedup=True, engine=engine)
    assert listed(tmp_path, "near_duplicate") == [4]


def test_filters_tokenize_nothing_again_and_give_each_document_one_reason(tmp_path):
    rng = random.Random(3)
    text, other, held = (" ".join(words(rng, count)) for count in (600, 100, 13))
    texts = [f"{text} {held}", text, other, other, f"{other} more", f"{text} {held}"]
    filters = {"exclude": write_lines(tmp_path / "test.txt", [held]), "dedup": True, "near_dedup": True}
    run(tmp_path, texts, shard_size="5kB")
    assert "tokenize" not in computed(run(tmp_path, texts, shard_size="5kB", format="jsonl", shuffle=True, **filters))
    assert [listed(tmp_path, reason) for reason in ("excluded", "duplicate", "near_duplicate")] == [[1, 6], [4], [5]]
    assert len((tmp_path / "out/corpus.jsonl").read_text().splitlines()) == 2
    assert "tokenize" not in computed(run(tmp_path, texts, shard_size="5kB"))
    assert not list((tmp_path / "out").glob("dropped_*"))


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_an_evaluation_set_may_hold_conversations(tmp_path, suffix):
    turns = [{"role": "system", "content": "You are a fine guide."}, {"role": "user", "content": "Where is the mill?"}]
    evaluation = write_lines(tmp_path / "test.jsonl", [json.dumps({"messages": turns})])
    if suffix == "parquet":
        pyarrow.parquet.write_table(pyarrow.table({"messages": [turns]}), evaluation := tmp_path / "test.parquet")
    for options in {}, {"exclude_key": "messages"}:
        run(tmp_path, ["You are a fine guide.", "So where is the mill now?", "Here."], exclude=evaluation, **options)
        assert listed(tmp_path, "excluded") == [2]


def test_a_broken_evaluation_record_and_a_key_without_fields_are_treated_as_in_any_input(tmp_path):
    evaluation = write_lines(tmp_path / "test.jsonl", ['{"answer": 42}', '{"answer": "the old water mill"}'])
    job = {"texts": ["See the old water mill.", "42"], "exclude": evaluation, "exclude_key": "answer"}
    with pytest.raises(InputError, match=r"test.jsonl, line 1: `answer` is not a string.*--exclude_key.*--on_error"):
        run(tmp_path, **job)
    assert any("--exclude file were skipped" in each for each in run(tmp_path, **job, on_error="skip")["warnings"])
    assert listed(tmp_path, "excluded") == [1]
    with pytest.raises(InputError, match=r"--exclude_key answer: .*test.txt is read as plain text"):
        run(tmp_path, **job | {"exclude": write_lines(tmp_path / "test.txt", ["id,answer", "1,the old water mill"])})
