import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tokenizers import Tokenizer, models
from tokenizers.pre_tokenizers import Metaspace, Sequence, WhitespaceSplit

from shardmill.errors import InputError
from shardmill.ragged import Ragged, Texts
from shardmill.text import engines
from shardmill.text.engines import wordpiece
from shardmill.text.engines.tuned import tuned_engine
from shardmill.text.frozen import freeze
from text.engines.conftest import encode

BERT = "google-bert/bert-base-uncased"
LINES = [f"Line {number} has a few plain words." for number in range(3000)]


@pytest.fixture(autouse=True)
def cold_engine(monkeypatch):
    monkeypatch.setattr(engines, "_engines", {})


def reference(tokenizer, texts):
    return encode(tokenizer, texts, "reference")[0].tolist()


def test_the_kernel_does_the_work_and_the_cache_outlives_a_call(monkeypatch):
    tokenizer, texts, calls = freeze(BERT), Texts.from_strings(LINES), []
    real = wordpiece.encode
    monkeypatch.setattr(wordpiece, "encode", lambda *args: calls.append(1) or real(*args))
    expected = reference(tokenizer, texts)
    monkeypatch.setattr(engines, "encode_reference", None)
    for expect_calls in True, False:
        calls.clear()
        ids, warnings = encode(tokenizer, texts, "auto")
        assert (ids.tolist(), warnings, bool(calls)) == (expected, [], expect_calls)


@pytest.mark.parametrize("strings", [LINES, ["é ".join(LINES)], [""] * 500 + LINES[:1] * 3000])
def test_a_wrong_kernel_is_caught_and_its_ids_are_forgotten(strings):
    tokenizer, texts, real = freeze(BERT), Texts.from_strings(strings), wordpiece.encode

    def wrong(tables, words):
        ids, unsure = real(tables, words)
        return Ragged(ids.values + 1, ids.offsets), unsure

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wordpiece, "encode", wrong)
        ids, (warning,) = encode(tokenizer, texts, "auto")
    assert ids.tolist() == reference(tokenizer, texts)
    assert "tokenized again with the reference engine" in warning
    assert encode(tokenizer, texts, "auto")[1] == []


@pytest.mark.parametrize("engine", ["auto", "reference"])
@pytest.mark.parametrize("name", [BERT, "google-t5/t5-small"])
@pytest.mark.parametrize("count", [0, 2])
def test_nothing_to_encode(engine, name, count):
    ids, warnings = encode(freeze(name), Texts.from_strings([""] * count), engine)
    assert (ids.tolist(), ids.values.dtype, warnings) == ([[]] * count, np.int32, [])


def test_texts_may_lie_in_any_order_with_gaps():
    tokenizer, whole = freeze(BERT), Texts.from_strings(LINES)
    texts = Texts(whole.data, whole.starts + 1, whole.stops - 3).take(slice(None, None, -1))
    ids, warnings = encode(tokenizer, texts, "auto")
    assert (ids.tolist(), warnings) == (reference(tokenizer, texts), [])


def test_more_ids_than_bytes():
    tokenizer, texts = freeze("google-t5/t5-small"), Texts.from_strings(["\ufdfa"] * 40_000)
    ids = tuned_engine(tokenizer).encode(texts)
    assert len(ids.values) > len(texts.data)
    assert ids.tolist() == reference(tokenizer, texts)


def test_threads_with_different_tokenizers():
    jobs = [(freeze(name), Texts.from_strings(LINES[n:])) for n in range(3) for name in (BERT, "google-t5/t5-small")]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda job: encode(*job, "auto"), jobs))
    assert [(ids.tolist(), warnings) for ids, warnings in results] == [(reference(*job), []) for job in jobs]


def test_a_tiny_input_does_not_start_numba():
    program = (
        "import sys; from shardmill.ragged import Texts; from shardmill.text import engines, frozen;"
        f"ids = engines.encode_ids(frozen.freeze({BERT!r}), Texts.from_strings(['hello']), 'auto').ids;"
        "print(ids.tolist(), 'numba' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[[7592]] False\n"


def test_a_damaged_table_is_rebuilt(freeze_built, tmp_path):
    tokenizer = Tokenizer(models.Unigram([("?", 0.0), ("▁", -1.0), ("a", -2.0), ("▁a", -1.5)], 0, False))
    tokenizer.pre_tokenizer = Sequence([WhitespaceSplit(), Metaspace()])
    frozen = freeze_built(tokenizer)
    assert tuned_engine(frozen).kind == "unigram"
    score = np.float64(-1.5).tobytes()
    (table,) = (path for path in tmp_path.rglob("*.engine.tables/*.npy") if score in path.read_bytes())
    table.write_bytes(table.read_bytes().replace(score, np.float64(-9).tobytes()))
    assert tuned_engine(frozen).encode(Texts.from_strings(["aa bc"])).tolist() == [[3, 2, 1, 0]]


def test_text_that_a_vocabulary_cannot_spell_is_bad_input(freeze_built):
    frozen = freeze_built(Tokenizer(models.WordLevel({"a": 0}, unk_token="absent")))
    with pytest.raises(InputError, match="cannot encode the text"):
        encode(frozen, Texts.from_strings(["b"]), "auto")


def test_a_bare_unigram_file_breaks_ties_as_from_file_does(freeze_built):
    """tokenizers misrounds scores as it parses a file, so the same model has other ids by file than by name."""
    model = freeze("FacebookAI/xlm-roberta-base").spec()["model"]
    pieces = [("<unk>", 0.0), *((piece, score) for piece, score in model["vocab"] if set(piece) <= set("▁kvan.0-!"))]
    unparsed = Tokenizer(models.Unigram(pieces, 0, False))
    unparsed.pre_tokenizer = Sequence([WhitespaceSplit(), Metaspace()])
    frozen = freeze_built(unparsed)
    runs = [start + char * count for start in ("", "k", "van") for char in ".0-a!" for count in range(40)]
    expected = [encoding.ids for encoding in Tokenizer.from_file(frozen.name).encode_batch(runs)]
    assert expected != [encoding.ids for encoding in unparsed.encode_batch(runs)]

    texts, engine = Texts.from_strings(runs), tuned_engine(frozen)
    assert (engine.kind, engine.encode(texts).tolist()) == ("unigram", expected)
    assert encode(frozen, texts, "auto")[0].tolist() == reference(frozen, texts) == expected
