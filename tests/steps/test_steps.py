"""`--steps`, with the built-in `length` and with a user's own steps."""

import json

import pytest

import shardmill
from helpers.support import BERT, computed, items_of, listed_lines, summary_of, write_lines
from shardmill.errors import InputError

OWN = '''
from pathlib import Path
import numpy as np
import xxhash
from shardmill import authoring as mill

@mill.step(version=1)
class Digits(mill.Measure):
    """Drops a text with <many> digits."""
    max_digits: int = 1
    def measure(self, batch):
        with open("measured", "a") as log:
            log.write(f"{id(batch)}\\n")
        return {"digits": [sum(map(str.isdigit, text)) for text in batch.texts.strings()]}

@mill.step(version=1)
class Without(mill.Rewrite):
    words: tuple[str, ...]
    def rewrite(self, batch):
        sides = [[" ".join(w for w in t.split() if w not in self.words) for t in s.strings()] for s in batch.sides]
        batch = batch.with_texts(*map(mill.Texts.from_strings, sides))
        return batch.take(np.array(["spam" not in text for text in sides[0]], bool))

@mill.step(version=1)
class Listed(mill.Measure):
    file: Path
    also: frozenset[str] = frozenset()
    max: int = 0
    def measure(self, batch):
        return {"listed": [text in {*self.file.read_text().split(), *self.also} for text in batch.texts.strings()]}

@mill.step(version=1)
class FirstWord(mill.Compare):
    def keys(self, batch):
        hashes = [xxhash.xxh64_intdigest(text.split()[0]) for text in batch.texts.as_bytes()]
        return np.ones(len(batch), bool), np.array(hashes, np.uint64)

@mill.step(version=1)
class Faulty(mill.Measure):
    how: str
    max_size: int = 2
    def measure(self, batch):
        if self.how == "name":
            return {"other": [1] * len(batch)}
        if self.how == "row":
            raise mill.RecordError(int(batch.rows[1]), "not this one.")
        return {"size": [len(text[: self.max_size]) for text in batch.texts.strings()] if self.how == "peek" else [1]}
'''


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(OWN)

    def run(texts, *steps, **options):
        write_lines(tmp_path / "in.txt", texts)
        job = {"input": "in.txt", "output": "out", "tokenizer": "bytes", "format": "jsonl", "runner": "inline"}
        return shardmill.run("corpus", **job, steps=list(steps), max_dropped=1, **options)

    return run


def written(folder):
    return [
        bytes(json.loads(line)["tokens"]).decode() for line in (folder / "out/corpus.jsonl").read_text().splitlines()
    ]


@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_length_counts_words_in_scripts_with_and_without_spaces(run, tmp_path, engine):
    texts = ["one", "one two three", "", "水车转动", "a b c d e", "- - -"]
    summary = run(texts, "length,min_words=2,max_words=4", engine=engine)
    assert summary["counts"] == {"read": 6, "kept": 2, "dropped": {"empty": 1, "length": 3}}
    assert written(tmp_path) == ["one two three", "水车转动"]
    assert listed_lines(tmp_path / "out/dropped_length.tsv") == [1, 5, 6]


def test_a_new_threshold_measures_and_tokenizes_nothing(run, tmp_path):
    texts = ["a", "a 1", "a 1 2", "a 1 2 3"]
    run(texts)
    assert "tokenize" not in computed(run(texts, "own:Digits", "length,min_words=1"))
    again = run(texts, "own:Digits,max_digits=2", {"length": {"min_words": 2}})
    assert not {"tokenize", "apply_step"} & computed(again).keys()
    assert written(tmp_path) == ["a 1", "a 1 2"]
    assert "Drops a text with &lt;many&gt; digits." in (tmp_path / "out/report.html").read_text()


def test_an_edited_step_measures_again(run, tmp_path):
    run(["a", "1 2"], "own:Digits")
    (tmp_path / "own.py").write_text(OWN.replace("isdigit", "isalpha"))
    run(["a", "1 2"], "own:Digits")
    assert written(tmp_path) == ["a", "1 2"]


def test_a_step_measures_again_when_the_file_that_it_names_has_changed(run, tmp_path):
    for listed, kept in ("a", ["b"]), ("b", ["a"]):
        (tmp_path / "list").write_text(listed)
        run(["a", "b", "c", "d"], "own:Listed,file=list,also=c+d")
        assert written(tmp_path) == kept


def test_neighbouring_steps_share_one_reading_of_a_shard(run, tmp_path):
    (tmp_path / "other.py").write_text(OWN.replace("class Digits", "class Numbers"))
    run(["a"], "own:Digits", "other:Numbers")
    first, second = (tmp_path / "measured").read_text().split()
    assert first == second


@pytest.mark.parametrize("shard_size", ["8B", "1MB"])
def test_a_record_counts_under_the_first_step_that_drops_it(run, tmp_path, shard_size):
    texts = ["x 1 2", "x b", "y c++ b", "x c", "spam 1 2", "spam", "z,z b", "y"]
    without = {"own:Without": {"words": ["c++", "z,z"]}}
    summary = run(texts, "own:Digits", without, "own:FirstWord", shard_size=shard_size)
    assert summary["counts"]["dropped"] == {"digits": 2, "without": 1, "first_word": 2}
    assert [listed_lines(tmp_path / f"out/dropped_{name}.tsv") for name in ("digits", "without", "first_word")] == [
        [1, 5],
        [6],
        [4, 8],
    ]
    assert written(tmp_path) == ["x b", "y b", "b"]


def test_pairs_take_steps_on_the_workers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(OWN)
    write_lines(tmp_path / "all.tsv", ["a cat\tthe dog", "cat\ta a a a", "spam\tdog", "the cat\tdog", "a\tb c d e f g"])
    write_lines(tmp_path / "kept.tsv", ["a cat\tdog", "cat\tdog"])
    job = ["tlm", "--model_name", BERT, "--no-shuffle", "--max_dropped", "1"]
    steps = ["length,max_words=5", "own:Without,words=the"]
    summary = summary_of(*job, "--input_tsv", "all.tsv", "--output", "out", "--max_ratio", 2, "--steps", *steps)
    assert summary["counts"]["dropped"] == {"length": 1, "without": 1, "ratio": 1}
    shardmill.run("tlm", input_tsv="kept.tsv", model_name=BERT, shuffle=False, output="kept", runner="inline")
    assert items_of(tmp_path / "out/train.0") == items_of(tmp_path / "kept/train.0")
    with pytest.raises(InputError, match=r"these records are pairs, so use `batch\.sides`"):
        shardmill.run("tlm", input_tsv="all.tsv", model_name=BERT, steps="own:Digits", output="out", runner="inline")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("lenght", "there is no step `lenght`. Choose from length, "),
        ("length,words=3", "`words` is not a setting of length. It takes each of these once, as KEY=VALUE: min_words"),
        ("length,min_words=many", "min_words: Input should be a valid integer"),
        ({"length": 3}, "expected each step's settings under its name"),
        ("own:Without", "this step needs a value for `words`"),
        ("own:np", "own:np cannot be loaded: TypeError: it is not a class that is declared with @step"),
        ("gone:Step", "gone:Step cannot be loaded: ModuleNotFoundError: gone.py is not in"),
        ("own:Faulty,how=name", "a threshold needs the column `size`, but there are only other"),
        ("untyped:Digits", "`max_digits` needs a type to be a setting, as in `max_digits: float = 1`"),
        ("own:Faulty,how=row", r"in.txt, line 2: not this one\."),
        ("own:Faulty,how=short", "in.txt, line 1: the step own:Faulty raised .* one value for each of 2 records"),
        (
            "own:Faulty,how=peek",
            r"the step own:Faulty raised TypeError: only `keep` may read a threshold \(in .*own.py",
        ),
    ],
)
def test_a_wrong_step_is_named_and_the_output_stays(run, tmp_path, entry, message):
    (tmp_path / "untyped.py").write_text(OWN.replace("max_digits: int", "max_digits"))
    run(["a", "b"])
    with pytest.raises(InputError, match=message):
        run(["a", "c"], entry)
    assert written(tmp_path) == ["a", "b"]
