import hashlib
import json
from functools import cache

import pytest
from transformers import AutoTokenizer

from flows.tlm import tlm
from helpers.support import BERT, GPT2, XLMR, data_files, fairseq, flags, items_of, sentences, summary_of, write_lines
from shardmill.errors import InputError
from shardmill.formats.indexed import IndexedFile

reference = cache(AutoTokenizer.from_pretrained)


def run(folder, sources, targets, **options):
    inputs = {"input_src": write_lines(folder / "a", sources), "input_trg": write_lines(folder / "b", targets)}
    summary = tlm(**inputs, output=folder / "out", runner="inline", shuffle=False, **options)
    return summary, items_of(folder / "out/train.0")


def oracle(name, sources, targets, max_pos=256, max_length=0):
    tokenizer = reference(name)
    bos, eos = tokenizer.cls_token_id, tokenizer.sep_token_id
    pairs = []
    for both in zip(sources, targets, strict=True):
        a, b = (tokenizer.encode(line.strip(), add_special_tokens=False)[: max_pos - 2] for line in both)
        while max_length and len(a) + len(b) + 3 > max_length:
            (a if len(a) > len(b) else b).pop()
        pairs += [(a, b)] if a and b else []
    return [[bos, *a, eos, *b, eos] for a, b in pairs + [(b, a) for a, b in pairs]]


def legacy_oracle(name, sources, targets, max_pos):
    tokenizer = reference(name)
    bos, eos = tokenizer.cls_token_id, tokenizer.sep_token_id

    def side(line):
        ids = tokenizer.encode(line.strip())
        while ids and ids[-1] == eos:
            ids.pop()
        return ids[: max_pos - 2]

    pairs = [(side(a), side(b)) for a, b in zip(sources, targets, strict=True)]
    return [[bos, *a, eos, *b, eos] for a, b in pairs + [(b, a) for a, b in pairs]]


@pytest.mark.parametrize("number", range(5))
def test_legacy_equals_the_digests_of_infoxlms_script(shared_data, tmp_path, number):
    job = json.loads((shared_data / "tlm-legacy.json").read_text())[number]
    inputs = {side: shared_data / job[side] for side in ("input_src", "input_trg")}
    tlm(**inputs, output=tmp_path, model_name=job["model_name"], max_pos=job["max_pos"], legacy=True, runner="inline")
    for suffix in ("bin", "idx"):
        assert hashlib.sha256((tmp_path / f"train.0.{suffix}").read_bytes()).hexdigest() == job[f"sha256_{suffix}"]


@pytest.mark.parametrize(("name", "dtype"), [(XLMR, "int32"), (BERT, "uint16")])
def test_default_layout_equals_the_oracle_on_real_text(shared_data, tmp_path, name, dtype):
    sides = [(shared_data / f"ntrex/{language}.txt").read_text().split("\n")[:-1] for language in ("eng", "zho-CN")]
    _, items = run(tmp_path, *sides, model_name=name, max_pos=40)
    assert items == oracle(name, *sides, max_pos=40)
    assert IndexedFile(tmp_path / "out/train.0").dtype == dtype


@pytest.mark.parametrize("max_length", [5, 6, 20, 21])
def test_max_length_trims_the_longer_side_first(tmp_path, max_length):
    sides = sentences(200, 1), sentences(200, 2)
    summary, items = run(tmp_path, *sides, model_name=BERT, max_length=max_length)
    assert items == oracle(BERT, *sides, max_length=max_length)
    assert summary["details"]["longest"] == max_length


def test_forward_is_the_first_half(tmp_path):
    sides = sentences(9, 1), sentences(9, 2)
    assert run(tmp_path, *sides, model_name=BERT, directions="forward")[1] == oracle(BERT, *sides)[:9]


AWKWARD = ["one", "", "two </s>", "</s>", "  ", "a </s> b", "end"], ["eins", "x", "zwei", "y", "", "c", "Ende"]


def test_empty_sides_are_dropped_and_a_parsed_eos_is_reported(tmp_path):
    summary, items = run(tmp_path, *AWKWARD, special_tokens="parse")
    assert items == oracle(XLMR, *AWKWARD)
    assert summary["counts"] == {"read": 7, "kept": 5, "dropped": {"empty": 2}}
    assert any("into that token: 3 of 5" in finding and "a, line 3" in finding for finding in summary["findings"])


def test_legacy_keeps_empty_sides_and_strips_trailing_eos(tmp_path):
    assert run(tmp_path, *AWKWARD, legacy=True, max_pos=5)[1] == legacy_oracle(XLMR, *AWKWARD, 5)


def test_keeping_nothing_is_an_error(tmp_path):
    with pytest.raises(InputError, match="Nothing is left to write: read 2, kept 0, dropped 2 empty"):
        run(tmp_path, ["a", ""], ["", "b"], model_name=BERT)


def test_a_tokenizer_without_cls_and_sep_needs_named_tokens(tmp_path):
    with pytest.raises(InputError, match=r"has no CLS token.*--bos_token"):
        run(tmp_path, ["a"], ["b"], model_name=GPT2)
    with pytest.raises(InputError, match="--bos_token: '<nope>' is not in the vocabulary"):
        run(tmp_path, ["a"], ["b"], model_name=GPT2, bos_token="<nope>")
    end = "<|endoftext|>"
    summary, items = run(tmp_path, ["a"], ["b"], model_name=GPT2, bos_token=end, eos_token=end)
    assert items == [[50256, 64, 50256, 65, 50256], [50256, 65, 50256, 64, 50256]]
    assert not (tmp_path / "out/dict.txt").exists()
    assert "No dict.txt" in summary["warnings"][0]


def test_bytes_do_not_depend_on_runner_engine_workers_or_shard_size(tmp_path):
    inputs = {
        "input_src": write_lines(tmp_path / "a", sentences(3000, 1)),
        "input_trg": write_lines(tmp_path / "b", sentences(3000, 2)),
    }
    tlm(**inputs, output=tmp_path / "plain", runner="inline", engine="reference")
    tlm(**inputs, output=tmp_path / "tuned", runner="inline")
    tlm(**inputs, output=tmp_path / "small", runner="inline", shard_size="3kB")
    summary_of("tlm", *flags(inputs), "--output", tmp_path / "pool", "--workers", 3, "--shard-size", "70kB")
    for name in ("tuned", "small", "pool"):
        assert data_files(tmp_path / name) == data_files(tmp_path / "plain")


LOAD_IN_FAIRSEQ = """
import json, sys
from fairseq.data import Dictionary, data_utils
dictionary = Dictionary.load(sys.argv[1] + "/dict.txt")
data = data_utils.load_indexed_dataset(sys.argv[1] + "/train.0", dictionary)
print(json.dumps([[item.tolist() for item in data], dictionary.symbols]))
"""


@pytest.mark.outside
@pytest.mark.parametrize("legacy", [False, True])
def test_real_fairseq_loads_the_items_and_the_dictionary(tmp_path, legacy):
    sides = sentences(50, 1), sentences(50, 2)
    run(tmp_path, *sides, legacy=legacy)
    items, symbols = json.loads(fairseq("python", "-c", LOAD_IN_FAIRSEQ, tmp_path / "out").splitlines()[-1])
    assert items == (legacy_oracle(XLMR, *sides, 256) if legacy else oracle(XLMR, *sides))
    tokens = reference(XLMR).convert_ids_to_tokens(range(250_002))
    assert len(symbols) == len(tokens)
    assert all(symbol == token or token.split() != [token] for symbol, token in zip(symbols, tokens, strict=True))
