"""Tokenizers in the files that their makers ship, against the libraries that the makers use."""

import base64
import json
import shutil
import unicodedata

import pytest
import sentencepiece
import tiktoken
from huggingface_hub import hf_hub_download
from sentencepiece import sentencepiece_model_pb2
from transformers import AutoTokenizer

import shardmill
from helpers.makers import makers_file, makers_name
from helpers.support import GPT2, items_of, write_lines
from shardmill import tokenization
from shardmill.text import engines
from shardmill.text.frozen import freeze
from shardmill.text.tokenizer_files import PATTERNS, load_file, size_warnings


@pytest.fixture(scope="module")
def documents(shared_data):
    """Indented code and news, enough of it for the fast engine."""
    with open(json.decoder.__file__) as code:
        functions = code.read().split("\n\n")
    news = [(shared_data / f"ntrex/{name}.txt").read_text().splitlines()[:200] for name in ("deu", "arb", "zho-CN")]
    return [*filter(None, functions), *(line for lines in news for line in lines), " 1234567 WE'LL e\u0301"]


def run(folder, documents, tokenizer, **options):
    source = write_lines(folder / "in.jsonl", [json.dumps({"text": text}) for text in documents])
    summary = shardmill.run(
        "corpus", input=source, tokenizer=tokenizer, output=folder / "out", runner="inline", **options
    )
    return items_of(folder / "out/corpus"), summary


@pytest.mark.parametrize(("engine", "used"), [("auto", "gigatoken"), ("reference", "sentencepiece")])
def test_a_sentencepiece_model_gives_that_librarys_ids(tmp_path, documents, engine, used):
    documents = [*documents, "<s>struck out</s>"]
    items, summary = run(tmp_path, documents, makers_file("mistral"), append_eod=True, engine=engine)
    assert items == sentencepiece.SentencePieceProcessor(str(makers_file("mistral"))).encode(documents, add_eos=True)
    assert summary["details"]["engine"] == used
    assert json.loads((tmp_path / "out/manifest.json").read_text())["details"]["engine"] == used
    assert shardmill.inspect(tmp_path / "out", item=1)["text"] == f"{documents[1]}</s>"


def test_a_unigram_model_in_a_bare_folder_takes_the_slow_path_and_says_why(tmp_path, documents, monkeypatch):
    monkeypatch.setattr(tokenization, "NOTABLE_SLOW_BYTES", 1000)
    (tmp_path / "model").mkdir()
    path = shutil.copy(hf_hub_download("google-t5/t5-small", "spiece.model"), tmp_path / "model")
    items, summary = run(tmp_path, documents, tmp_path / "model", append_eod=True)
    assert items == sentencepiece.SentencePieceProcessor(str(path)).encode(documents, add_eos=True)
    assert "slower reference engine, because neither gigatoken nor our kernels" in summary["warnings"][-1]


def test_a_transformers_folder_with_only_a_sentencepiece_model_loads(tmp_path):
    shutil.copy(makers_file("mistral"), tmp_path / "tokenizer.model")
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer"}')
    assert shardmill.Tokenizer(tmp_path).encode("Hello") == AutoTokenizer.from_pretrained(tmp_path).encode("Hello")


@pytest.mark.parametrize(("name", "eod", "size"), [("llama3", 128001, 128256), ("qwen", 151643, 151851)])
def test_tiktoken_ranks_give_that_librarys_ids(tmp_path, documents, name, eod, size):
    lines = map(bytes.split, makers_file(name).read_bytes().splitlines())
    ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
    oracle = tiktoken.Encoding(name, pat_str=PATTERNS[name].regex, mergeable_ranks=ranks, special_tokens={})
    documents = [*documents, "a <|eot_id|> b<|end_of_text|>"]
    normalized = [unicodedata.normalize("NFC", text) if name == "qwen" else text for text in documents]
    items, summary = run(tmp_path, documents, makers_name(name), append_eod=True)
    assert items == [[*oracle.encode(text), eod] for text in normalized]
    assert not summary["warnings"]
    assert (summary["details"]["engine"], summary["details"]["tokenizer"]["vocabulary"]) == ("gigatoken", size)


def test_our_kernel_takes_over_where_gigatoken_is_not_installed(tmp_path, documents, monkeypatch):
    monkeypatch.setattr(engines, "_engines", {})
    monkeypatch.setattr("shardmill.text.engines.gigatoken_engine.gigatoken_engine", lambda tokenizer: None)
    items, summary = run(tmp_path, documents, GPT2, append_eod=False)
    assert items == AutoTokenizer.from_pretrained(GPT2)(documents)["input_ids"]
    assert summary["details"]["engine"] == "byte_bpe kernel"


@pytest.mark.parametrize("name", ["google-bert/bert-base-cased", "google-bert/bert-base-uncased"])
def test_a_vocab_txt_gives_berts_ids(tmp_path, documents, name):
    with open(hf_hub_download(name, "vocab.txt"), "rb") as original:
        (tmp_path / "vocab.txt").write_bytes(b"\xef\xbb\xbf" + original.read().replace(b"\n", b"\r\n"))
    expected = AutoTokenizer.from_pretrained(name)(documents)["input_ids"]
    assert shardmill.Tokenizer(tmp_path / "vocab.txt").encode_batch(documents) == expected


def test_a_vocab_json_finds_its_merges_and_notices_an_edit(tmp_path, documents):
    vocab = shutil.copy(hf_hub_download(GPT2, "vocab.json"), tmp_path / "gpt2-vocab.json")
    with pytest.raises(shardmill.InputError, match=r"needs its merges\.txt"):
        freeze(str(vocab))
    merges = shutil.copy(hf_hub_download(GPT2, "merges.txt"), tmp_path / "gpt2-merges.txt")
    tokenizer = shardmill.Tokenizer(vocab)
    assert tokenizer.encode_batch(documents) == AutoTokenizer.from_pretrained(GPT2)(documents)["input_ids"]
    assert tokenizer.eod_id == 50256
    assert freeze(f"{vocab}#{merges}").digest == freeze(str(vocab)).digest
    assert freeze(f"{vocab}#{merges.name}").digest == freeze(str(vocab)).digest
    assert not freeze(str(vocab)).warnings
    with pytest.raises(shardmill.InputError, match="after # does not exist"):
        freeze(f"{vocab}#absent.txt")
    merges.write_text("#version: 0.2\n")
    assert "50,000 of the tokenizer's" in freeze(str(vocab)).warnings[0]
    assert len(shardmill.Tokenizer(vocab).encode("the")) == 3


@pytest.mark.parametrize(
    ("name", "detail", "message"),
    [
        ("qwen", "", "Append one of these to the path: #llama3, #qwen"),
        ("qwen", "#quen", "#quen is unknown"),
        ("mistral", "#a", "no # suffix"),
    ],
)
def test_a_missing_or_wrong_pattern_is_refused(name, detail, message):
    with pytest.raises(shardmill.InputError, match=message):
        freeze(f"{makers_file(name)}{detail}")


def test_a_model_that_is_cut_short_is_refused(tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(makers_file("mistral").read_bytes()[:100_001])
    with pytest.raises(shardmill.InputError, match="not a SentencePiece model"):
        freeze(str(tmp_path / "tokenizer.model"))


def test_a_model_that_is_cut_between_two_pieces_is_refused():
    with open(hf_hub_download("google-t5/t5-small", "spiece.model"), "rb") as file:
        whole = file.read()
    model = sentencepiece_model_pb2.ModelProto
    cut = whole[: model(pieces=model.FromString(whole).pieces[:1000]).ByteSize()]
    assert len(sentencepiece.SentencePieceProcessor(model_proto=cut)) == 1000
    with pytest.raises(shardmill.InputError, match="truncated"):
        load_file(cut, "", None)


def test_an_empty_file_is_called_empty():
    with pytest.raises(shardmill.InputError, match="the file is empty"):
        load_file(b"", "", None)


def test_ranks_of_another_size_than_the_makers_get_a_warning(tmp_path):
    (tmp_path / "cut.model").write_bytes(b"".join(makers_file("llama3").read_bytes().splitlines(True)[:1000]))
    _, summary = run(tmp_path, ["Hello"], f"{tmp_path}/cut.model#llama3", append_eod=True)
    assert "has 1,000 ranks, but #llama3 has 128,000" in summary["warnings"][0]
    assert size_warnings(128_000, "qwen")[0].endswith("Its size matches #llama3.")
