import pickle
import subprocess
import sys

import numpy as np
import pytest
import tokenizers

from shardmill.errors import InputError
from shardmill.text.frozen import freeze
from shardmill.text.tokenizer import Tokenizer

GPT2, ROBERTA = "openai-community/gpt2", "FacebookAI/roberta-base"
TEXTS = [
    "two\nlines\r\n\tand  spaces , don 't . ",
    "naïve 中文 😀\ufffd",
    "<0x00><0x01> <unused300> </s><|endoftext|>",
    "".join(map(chr, range(0x200))),
    "",
]
UTF8 = [list(text.encode()) for text in TEXTS]


@pytest.fixture
def bare_file(tmp_path):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "a": 1}, unk_token="?"))
    tokenizer.add_special_tokens(["<end>"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return tmp_path / "tokenizer.json"


@pytest.fixture
def byte_tokenizer():
    from shardmill.text.byte_tokenizer import ByteTokenizer

    return ByteTokenizer()


@pytest.mark.parametrize(
    ("name", "facts"),
    [(GPT2, (50257, 50256, 50256, 50256)), (ROBERTA, (50265, 0, 2, 2)), ("bytes", (512, 2, 0, 0))],
)
def test_the_vocabulary_size_is_the_true_one_and_eod_is_defined(name, facts):
    tokenizer = pickle.loads(pickle.dumps(Tokenizer(name)))
    assert (tokenizer.vocab_size, tokenizer.bos_id, tokenizer.eos_id, tokenizer.eod_id) == facts


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_with_a_byte_order_mark_is_the_same_tokenizer(bare_file, encoding):
    saved = bare_file.with_name("saved.json")
    saved.write_text(bare_file.read_text(), encoding, newline="\r\n")
    assert freeze(str(saved)).digest == freeze(str(bare_file)).digest


def test_a_missing_role_is_explained_and_can_be_named(bare_file):
    for role in "bos", "eos", "eod":
        with pytest.raises(InputError, match=f"no {role} token. Name one with {role}_token"):
            getattr(Tokenizer(bare_file), f"{role}_id")
    named = Tokenizer(bare_file, bos_token="?", eos_token="<end>")
    assert (named.vocab_size, named.bos_id, named.eos_id, named.eod_id) == (3, 0, 2, 2)
    assert Tokenizer("bytes", eod_token="\n").eod_id == 10
    with pytest.raises(InputError, match="no token '<eod>'"):
        Tokenizer(bare_file, eod_token="<eod>")


@pytest.mark.parametrize("repeats", [1, 100])
@pytest.mark.parametrize("special", [True, False])
def test_ids_are_those_of_transformers_in_small_batches_and_large(repeats, special):
    from transformers import AutoTokenizer

    expected = AutoTokenizer.from_pretrained(ROBERTA)(TEXTS, add_special_tokens=special)["input_ids"]
    tokenizer = Tokenizer(ROBERTA, special_tokens="parse")
    assert tokenizer.encode_batch(TEXTS * repeats, add_special_tokens=special) == expected * repeats
    assert tokenizer.encode(TEXTS[0], add_special_tokens=special) == expected[0]


@pytest.mark.parametrize("name", [GPT2, "bytes"])
@pytest.mark.parametrize(("kind", "type_name"), [(None, "list"), ("np", "ndarray"), ("pt", "Tensor")])
def test_decoding_loses_nothing(name, kind, type_name):
    if kind == "pt":
        pytest.importorskip("torch")
    tokenizer = Tokenizer(name)
    rows = tokenizer.encode_batch(TEXTS, return_tensors=kind)
    assert {type(row).__name__ for row in rows} == {type_name}
    assert tokenizer.decode_batch(rows) == TEXTS
    assert tokenizer.decode(tokenizer.encode(TEXTS[1], return_tensors=kind)) == TEXTS[1]
    assert tokenizer.encode_batch([], return_tensors=kind) == []


def test_special_tokens_are_skipped_on_request():
    roberta = Tokenizer(ROBERTA)
    assert roberta.decode(roberta.encode("Hi")) == "<s>Hi</s>"
    assert roberta.decode(roberta.encode("Hi"), skip_special_tokens=True) == "Hi"
    assert Tokenizer("bytes").decode_batch(np.array([[2, 72, 0, 1]]), skip_special_tokens=True) == ["H"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda tokenizer: tokenizer.encode(["a"]), "must be a str"),
        (lambda tokenizer: tokenizer.encode("a\ud800"), "lone surrogate at character 1"),
        (lambda tokenizer: tokenizer.encode("a", return_tensors="tf"), "return_tensors is 'tf'"),
        (lambda tokenizer: tokenizer.encode_batch("abc"), "Use encode for one"),
        (lambda tokenizer: tokenizer.decode([[1]]), "Use decode_batch"),
        (lambda tokenizer: tokenizer.decode([512]), "no id 512"),
        (lambda tokenizer: tokenizer.decode([-100]), "no id -100"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(InputError, match=message):
        call(Tokenizer("bytes"))


def test_torch_and_transformers_are_not_imported_unasked():
    program = (
        f"import sys; from shardmill.text.tokenizer import Tokenizer; tokenizer = Tokenizer({GPT2!r});"
        "print(tokenizer.decode(tokenizer.encode('hi', return_tensors='np')),"
        "{'torch', 'transformers', 'numba'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "hi set()\n"


def assert_is_bytes(tokenizer):
    roles = [getattr(tokenizer, f"{role}_token_id") for role in ("eos", "unk", "pad", "bos", "mask")]
    assert (roles, tokenizer.vocab_size, len(tokenizer)) == ([0, 0, 1, 2, 3], 512, 512)
    assert tokenizer(TEXTS)["input_ids"] == UTF8
    assert tokenizer.batch_decode(UTF8) == TEXTS


def test_byte_tokenizer_round_trips(byte_tokenizer):
    assert_is_bytes(byte_tokenizer)
    assert_is_bytes(pickle.loads(pickle.dumps(byte_tokenizer)))
    assert [byte_tokenizer.convert_tokens_to_string(byte_tokenizer.tokenize(text)) for text in TEXTS] == TEXTS


def test_byte_tokenizer_pads_and_truncates(byte_tokenizer):
    batch = byte_tokenizer(["é\nabc", "a"], padding=True, truncation=True, max_length=3, return_tensors="np")
    assert batch["input_ids"].tolist() == [[195, 169, 10], [97, 1, 1]]
    assert batch["attention_mask"].tolist() == [[1, 1, 1], [1, 0, 0]]
    assert byte_tokenizer.batch_decode(batch["input_ids"], skip_special_tokens=True) == ["é\n", "a"]


def test_an_invalid_byte_costs_one_character(byte_tokenizer):
    ids = [300, *"中文字".encode()[:-1]]
    assert byte_tokenizer.decode(ids) == Tokenizer("bytes").decode(ids) == "\ufffd中文\ufffd"


def test_byte_tokenizer_is_saved_and_loaded(byte_tokenizer, tmp_path):
    from transformers import AutoTokenizer

    byte_tokenizer.save_pretrained(tmp_path)
    for loader in type(byte_tokenizer), AutoTokenizer:
        assert_is_bytes(loader.from_pretrained(tmp_path))
    assert freeze(str(tmp_path)).vocab_size == 512
    assert Tokenizer(tmp_path).encode_batch(TEXTS) == UTF8


def test_byte_tokenizer_keeps_added_tokens(byte_tokenizer, tmp_path):
    byte_tokenizer.add_tokens(["<gene>"])
    byte_tokenizer.save_pretrained(tmp_path)
    loaded = type(byte_tokenizer).from_pretrained(tmp_path)
    assert loaded.encode("é<gene>") == [195, 169, 512]
    assert loaded.decode([195, 169, 512]) == "é<gene>"
