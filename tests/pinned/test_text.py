"""The text flows and the commands `megatron` and `fairseq` give the outputs whose digests text.json pins."""

import csv
import json
import lzma
import zipfile
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import feather, parquet

import shardmill
from helpers import pins
from helpers.conversations import chat, random_chats
from helpers.support import GPT2, WORDS, gzipped, sentences, write_lines
from shardmill.options import FLOWS
from shardmill.options.flags import flags_and_warnings

PINS = Path(__file__).with_name("text.json")

_WORDS = "--tokenizer tokenizer.json --eod_token </s>"
_DOCS = f"corpus --input docs.jsonl {_WORDS}"
_MIXED = f"corpus --sources a=docs.jsonl b=docs.txt c=long.jsonl {_WORDS}"
_LONG = f"corpus --input long.jsonl {_WORDS}"
_CHATS = "corpus --input chats.jsonl --chat_key messages --chat_template chat.jinja --tokenizer tokenizer.json"
_CHATS += " --on_error skip --special_tokens text"
_TLM = "tlm --model_name tokenizer.json --bos_token <s> --eos_token </s>"
_SIDES = f"{_TLM} --input_src pairs.en --input_trg pairs.de"
_PAIRS = f"{_TLM} --sources a=pairs.en,pairs.de b=pairs.tsv --special_tokens text"
_SMALL = "--shard_size 2kB"
_SKIP = "--on_error skip --special_tokens text"

JOBS = {
    "corpus": _DOCS,
    "corpus in small shards": f"{_DOCS} --dedup --valid_fraction 0.2 {_SMALL}",
    "corpus for fairseq": f"{_DOCS} --format fairseq --valid_fraction 0.2 --shuffle",
    "corpus as JSONL": f"{_DOCS} --format jsonl --valid_fraction 0.2 --dedup {_SMALL}",
    "corpus as JSONL, packed": f"{_DOCS} --format jsonl --pack whole --seq_len 20 --shuffle --seed 5",
    "corpus as Parquet": f"{_DOCS} --format parquet --valid_fraction 0.2",
    "corpus as Parquet, packed": f"{_DOCS} --format parquet --pack concat --seq_len 32 --shuffle {_SMALL}",
    "corpus for nanoGPT": f"{_DOCS} --format nanogpt --dedup",
    "corpus for nanoGPT, mixed": f"{_MIXED} --format nanogpt --valid_fraction 0.1 --alpha 0.5",
    "corpus for InfoXLM": "corpus --input docs.jsonl --tokenizer vocab.txt#cased "
    "--format infoxlm --seq_len 24 --valid_fraction 0.2",
    "corpus for InfoXLM, matched": "corpus --sources a=docs.jsonl b=docs.txt --tokenizer roberta "
    f"--format infoxlm --seq_len 64 --alpha 0.7 --match matched {_SMALL}",
    "corpus concatenated": f"{_DOCS} --pack concat --seq_len 16 --valid_fraction 0.2 {_SMALL}",
    "corpus for fairseq, packed": f"{_DOCS} --format fairseq --pack whole --seq_len 16 --dedup",
    "corpus shuffled in two rounds": f"{_DOCS} --shuffle --valid_fraction 0.1 --shard_size 300B",
    "corpus by weights": f"{_MIXED} --weights a=1 b=5 c=0.2 --dedup --valid_fraction 0.1 {_SMALL}",
    "corpus by weights, in order": f"{_MIXED} --weights a=1 b=2 c=1 --shuffle false --total_tokens 2k",
    "corpus mixed and packed": f"{_MIXED} --total_tokens 9k --pack whole --seq_len 48 {_SMALL}",
    "corpus with a key per source": f"corpus --sources a=docs.jsonl b=docs.csv --source_keys b=body {_WORDS} {_SKIP}",
    "corpus with a prefix": f"{_DOCS} --prefix p_ --name web --append_eod false --valid_fraction 0.2 --dedup",
    "corpus as bytes": f"corpus --input docs.txt --tokenizer bytes {_SMALL}",
    "corpus by GPT-2": f"corpus --input docs.jsonl --tokenizer {GPT2}",
    "corpus by WordPiece": "corpus --input docs.txt --tokenizer vocab.txt#cased --format jsonl",
    "corpus on the reference engine": f"{_DOCS} --engine reference --special_tokens parse",
    "corpus with empty documents": f"{_DOCS} --keep_empty {_SMALL}",
    "corpus with empty documents, unended": f"{_DOCS} --keep_empty --append_eod false",
    "corpus of sentence lists": f"corpus --input lists.jsonl {_WORDS} --special_tokens text",
    "corpus as Megatron's script": f"corpus --input lists.jsonl {_WORDS} --legacy megatron --keep_empty",
    "corpus as GPT-NeoX's script": f"{_DOCS} --legacy neox --keep_empty",
    "corpus without near duplicates": f"{_LONG} --near_dedup {_SMALL}",
    "corpus decontaminated": f"{_LONG} --exclude held.txt held.jsonl --exclude_ngram 8",
    "corpus with a dropping filter": f"{_DOCS} --filter pinned_rules:drop --shuffle",
    "corpus with every filter": f"{_MIXED} --filter pinned_rules:replace --filter_version 1 --exclude held.txt "
    f"--near_dedup --dedup --valid_fraction 0.2 {_SMALL}",
    "corpus from broken JSONL": f"corpus --input broken.jsonl --text_key a.b {_WORDS} {_SKIP} --dedup {_SMALL}",
    "corpus from tables": f"corpus --input docs.csv docs.tsv --text_key body {_WORDS} {_SKIP} --dedup {_SMALL}",
    "corpus from Parquet and Arrow": f"corpus --input docs.parquet docs.arrow {_WORDS} {_SKIP} --dedup {_SMALL}",
    "corpus from a folder": f"corpus --input folder {_WORDS} --encoding cp1252 --dedup {_SMALL}",
    "corpus from an archive": f"corpus --input zip://*.jsonl::docs.zip {_WORDS}",
    "conversations": f"{_CHATS} --valid_fraction 0.2 --dedup {_SMALL}",
    "conversations as Parquet": f"{_CHATS} --format parquet --shuffle --pack whole --seq_len 24",
    "conversations as JSONL": f"{_CHATS} --format jsonl --pack concat --seq_len 32 --preference chosen",
    "conversations filtered": f"{_CHATS} --filter pinned_rules:turns --exclude held.txt --near_dedup --format jsonl",
    "conversations mixed": _CHATS.replace("--input ", "--sources b=chats.parquet a=") + " --weights a=1 b=2",
    "tlm": _SIDES,
    "tlm in order": f"{_SIDES} --shuffle false --max_pos 12 {_SMALL}",
    "tlm forward": f"{_SIDES} --directions forward --max_length 20 --special_tokens parse --seed 7",
    "tlm as InfoXLM's script": f"{_SIDES} --legacy --max_pos 12 {_SMALL}",
    "tlm for XlCo": f"{_SIDES} --layout xlco --dedup --max_pos 12",
    "tlm for XlCo, in order": f"{_SIDES} --layout xlco --shuffle false {_SMALL}",
    "tlm cleaned": f"{_SIDES} --dedup --max_ratio 3 --exclude held.txt --shuffle false {_SMALL}",
    "tlm filtered": f"{_SIDES} --filter pinned_rules:pair --dedup --max_ratio 4 --exclude held.txt {_SMALL}",
    "tlm from TSV": f"{_TLM} --input_tsv pairs.tsv quoted.tsv --special_tokens parse --dedup {_SMALL}",
    "tlm from broken TSV": f"{_TLM} --input_tsv broken.tsv {_SKIP} --shuffle false",
    "tlm from records": f"{_TLM} --input_pairs pairs.csv pairs.jsonl pairs.parquet pairs.tmx --columns en de {_SKIP} "
    f"--shuffle false {_SMALL}",
    "tlm from several files a side": f"{_TLM} --input_src halves/*.en --input_trg pairs.de --engine reference",
    "tlm with slipped lines": f"{_TLM} --input_src slipped.en --input_trg slipped.de",
    "tlm mixed": f"{_PAIRS} --alpha 0.5 --dedup --max_ratio 5 {_SMALL}",
    "tlm by weights, in order": f"{_PAIRS} --weights a=1 b=3 --total_tokens 9k --shuffle false --directions forward",
    "tlm matched": f"{_PAIRS} --layout xlco --match matched",
    "asm": "asm --input asm --vocab_size 290",
    "asm on the reference engine": f"asm --input asm --vocab_size 290 --engine reference {_SMALL}",
    "asm already tokenized": f"asm --input asm --tokenizer none --joined_dictionary --thresholdsrc 2 {_SMALL}",
    "asm with a saved tokenizer": "asm --input asm --tokenizer tokenizer.json --only_source --nwordssrc 6",
    "asm dictionaries": "asm --input asm --tokenizer none --dict_only --padding_factor 1",
}
COMMANDS = {
    "megatron": "megatron --input lists.jsonl --output-prefix OUT/my --tokenizer-type BertWordPieceCase "
    "--vocab-file vocab.txt --append-eod",
    "megatron as GPT-NeoX": "megatron --input docs.jsonl,long.jsonl --output-prefix OUT/my "
    "--tokenizer-type CharLevelTokenizer --append-eod",
    "fairseq": "fairseq -s asm -t eqn --trainpref asm/train --validpref asm/valid,asm/test --destdir OUT "
    "--thresholdtgt 2",
}
RULES = """
def drop(text):
    return "Nacht 12" not in text and not text.startswith("the")

def replace(text):
    return drop(text) and text.replace("Korn", "mill").replace("?", "")

def pair(source, target):
    return drop(source) and (source[:40], target.replace("Korn", "mill"))

def turns(messages):
    return len(messages) < 6 and [messages[0] | {"content": "the mill"}, *messages[1:]]
"""


def _jsonl(path, records, broken=()):
    lines = [json.dumps(record, ensure_ascii=False) for record in records]
    write_lines(path, [*lines[:4], *broken, *lines[4:]])


def _csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def _write_tokenizers(folder):
    """They lack one of the words."""
    special = ["<s>", "<pad>", "</s>", "<unk>"]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False) | {"special": True}
    vocab = {token: id for id, token in enumerate([*special, *WORDS[1:], "user", "assistant", "system"])}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": id, "content": token, **flags} for id, token in enumerate(special)],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": vocab, "unk_token": "<unk>"},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    write_lines(folder / "roberta/tokenizer.json", [json.dumps(tokenizer)])
    write_lines(folder / "roberta/tokenizer_config.json", ['{"cls_token": "<s>", "sep_token": "</s>"}'])
    write_lines(folder / "vocab.txt", ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS[1:]])


def _write_documents(folder):
    texts = sentences(120, 1)
    texts = [*texts[:3], "", texts[1], " ", "the </s> mill", *texts[3:], texts[50], "Korn", "mill", "?"]
    _jsonl(folder / "docs.jsonl", [{"text": text} for text in [*texts, "two\nlines"]])
    write_lines(folder / "docs.txt", [*sentences(30, 2), "", *texts[:4]])
    _jsonl(folder / "lists.jsonl", [{"text": text} for text in [texts[:5], "", [], *texts[:9], [""], texts[9:12]]])
    broken = ["{broken", "", "[1]", '{"a": {"b": null}}', '{"a": 1}', '{"a": {"b": "\\ud800"}}', '{"a": {"b": "BAD"}}']
    _jsonl(folder / "broken.jsonl", [{"a": {"b": text}} for text in texts[:60]], broken)
    (folder / "broken.jsonl").write_bytes((folder / "broken.jsonl").read_bytes().replace(b"BAD", b"\xff"))
    _csv(folder / "docs.csv", [("id", "body"), (0, "two\nlines"), (1,), *enumerate(texts[:50]), (1, "a", "b")])
    write_lines(folder / "docs.tsv", ["id\tbody", "1", "", *(f"2\t{text}" for text in texts[40:80])])
    parquet.write_table(pa.table({"text": [*texts[:5], None, *texts[5:70]]}), folder / "docs.parquet", 20)
    feather.write_feather(pa.table({"text": texts[60:]}), folder / "docs.arrow")
    with zipfile.ZipFile(folder / "docs.zip", "w") as archive:
        archive.write(folder / "docs.jsonl", "docs.jsonl")

    write_lines(folder / "folder/README.md", ["Not data."])
    for name, data in {
        "train-a.jsonl.gz": gzipped((folder / "docs.jsonl").read_bytes()),
        "train-b.txt.xz": lzma.compress("\r\n".join(sentences(40, 3)).encode()),
        "train-c.txt": "\n".join(sentences(9, 4)).encode("utf-16"),
        "train-d.txt": "über naïve\rrío\r".encode("cp1252"),
        "train-e.txt": b"",
        "test.txt": b"mill\n",
    }.items():
        (folder / "folder" / name).write_bytes(data)

    long = [" ".join(sentences(6, seed)) for seed in range(10, 40)]
    copies = [f"{long[0]} mill", long[1].upper(), long[2], f"Korn {long[0]}", ""]
    _jsonl(folder / "long.jsonl", [{"text": text} for text in [*long[:3], *copies[:2], *long[3:], *copies[2:]]])
    write_lines(folder / "held.txt", [long[4], texts[8], *sentences(4, 5)[2:], *sentences(30, 0)[::3]])
    _jsonl(folder / "held.jsonl", [{"text": long[7][20:200]}, {"text": "mill"}])


def _write_conversations(folder):
    chats = random_chats(60)
    records = [{"messages": messages} for messages in [*chats, chats[2], chat("mill"), chat("mill", ""), []]]
    records += [{"messages": chat("the </s> mill", "Korn")}, {"messages": chat("mill", "Korn"), "label": False}]
    records += [{"messages": [{"from": "human", "value": "mill ?"}, {"from": "gpt", "value": "Korn"}]}]
    _jsonl(folder / "chats.jsonl", records, ["{broken", '{"messages": [{"role": "miller"}]}'])
    parquet.write_table(pa.table({"messages": random_chats(12, seed=1)}), folder / "chats.parquet")
    (folder / "chat.jinja").write_text("{% for m in messages %}<s> {{ m.role }} {{ m.content }} </s> {% endfor %}")


def _write_pairs(folder):
    pairs = list(zip(sentences(110, 5), sentences(110, 6), strict=True))
    pairs[4:4] = [("", "Korn"), pairs[0], ("mill", "mill"), ("the </s> mill", "Korn"), ("mill", " ")]
    sources, targets = zip(*pairs, strict=True)
    write_lines(folder / "pairs.en", sources)
    write_lines(folder / "pairs.de", targets)
    write_lines(folder / "halves/a.en", sources[:30])
    write_lines(folder / "halves/b.en", sources[30:])
    rows = list(map("\t".join, pairs))
    write_lines(folder / "pairs.tsv", [*rows[:10], *(f"{row} mill" for row in rows[10:40])])
    write_lines(folder / "quoted.tsv", ["source\ttarget", '"the ""mill"""\t"Korn\nüber"', *rows[35:50]])
    write_lines(folder / "broken.tsv", [*rows[:3], "mill", "", "a\tb\tc", *rows[3:30]])
    _csv(folder / "pairs.csv", [("en", "de"), ("mill",), ("a\nb", "Korn"), *pairs[:20]])
    _jsonl(folder / "pairs.jsonl", [{"en": en, "de": de} for en, de in pairs[20:50]], ["{}", "", "{broken"])
    parquet.write_table(pa.table({"en": [None, *sources[50:70]], "de": targets[49:70]}), folder / "pairs.parquet")
    unit = '<tu><tuv xml:lang="en-US"><seg>{}</seg></tuv><tuv xml:lang="de"><seg>{}</seg></tuv></tu>'
    units = [unit.format(*pair) for pair in [("a <ph>x</ph> mill", "Korn"), ("a < b", "c"), *pairs[70:90]]]
    write_lines(folder / "pairs.tmx", ['<tmx version="1.4"><header srclang="en"/><body>', *units, "</body></tmx>"])
    lines = sentences(900, 7)
    write_lines(folder / "slipped.en", lines[:-1])
    write_lines(folder / "slipped.de", [line.replace("mill", "Korn") for line in [*lines[:400], *lines[401:]]])


def _write_assembly(folder):
    for split, numbers in ("train", [*range(90), 3]), ("valid", (3, 400, 401)), ("test", (500, 7)):
        sources = [f"mov eax , {7 * number:#x} ; imul eax , ebx ; ret" for number in numbers]
        write_lines(folder / f"asm/{split}.asm", [sources[0], "", *sources[1:]])
        write_lines(folder / f"asm/{split}.eqn", ["x", *(f"x * {number % 60}" for number in numbers)])


def _run(line, output):
    flow, *arguments = line.split()
    options, _ = flags_and_warnings(FLOWS[flow], arguments)
    return shardmill.run(flow, **options, output=output, runner="inline")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pinned")
    for write in _write_tokenizers, _write_documents, _write_conversations, _write_pairs, _write_assembly:
        write(folder)
    (folder / "pinned_rules.py").write_text(RULES)
    return folder


@pytest.mark.parametrize("job", JOBS)
def test_a_run_gives_its_pinned_output(job, inputs, monkeypatch):
    monkeypatch.chdir(inputs)
    if "--match" in JOBS[job]:
        _run(_SIDES, "matched")
    output = f"out/{job}"
    pins.check(PINS, job, pins.digests(_run(JOBS[job], output), output, inputs))


@pytest.mark.parametrize("job", COMMANDS)
def test_another_tools_command_gives_its_pinned_output(job, inputs, monkeypatch, call):
    monkeypatch.chdir(inputs)
    output = f"out/{job}"
    words = [word.replace("OUT", output) for word in COMMANDS[job].split()]
    pins.check(PINS, job, pins.digests(call(*words, "--runner", "inline", "--json"), output, inputs))
