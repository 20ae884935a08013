"""The drills' input files. The second edition changes the later records, so some shards stay as they were."""

import csv
import json
import random
import shutil

import pyarrow
import pyarrow.feather
import pyarrow.parquet

from helpers import published
from helpers.conversations import chat, write_chats
from helpers.crawls import article, page, response, write_warc
from helpers.stage_jobs import JOBS as STAGE_JOBS
from helpers.support import WORDS, gzipped, sentences, write_lines

_RULES = """
def keep(text):
    return not text.startswith("the") and text.replace("Korn", "mill")

def keep_pair(source, target):
    return not source.startswith("the") and (source, target.replace("Korn", "mill"))
"""

_HEADS = """
E0s: average
heads:
  first: {train_file: in/train.xyz}
  second: {train_file: in/test.xyz}
"""


def write_inputs(flow, folder, edition):
    write_lines(folder / "words.json", [STAGE_JOBS["tlm"]["inputs"]["tokenizer.json"]])
    write_lines(folder / "drill_rules.py", [_RULES])
    write_lines(folder / "frame_rules.py", [STAGE_JOBS["atoms cleaned"]["inputs"]["frame_rules.py"]])
    write_lines(folder / "held.txt", sentences(6, 0))
    {"tlm": _pairs, "corpus": _documents, "asm": _functions, "atoms": _frames}[flow](folder, edition)


def _texts(seed, edition):
    """With repeats, near repeats and an empty one."""
    first = sentences(40, seed)
    return [
        *first,
        "",
        *sentences(30, seed + 10 + 10 * edition),
        *first[10:15],
        *(f"{text} ?" for text in first[20:30]),
    ]


def _records(folder, edition):
    """The same pairs in each kind of file. The CSV and the JSONL end in a broken record."""
    pairs = [{"en": en, "de": de} for en, de in zip(_texts(0, edition), _texts(1, edition), strict=True)]
    with (folder / "pairs.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["en", "de"], *(pair.values() for pair in pairs), ["mill"]])
    write_lines(folder / "pairs.jsonl", [*(json.dumps(pair | {"nested": pair}) for pair in pairs), "{broken"])
    table = pyarrow.Table.from_pylist(pairs)
    pyarrow.parquet.write_table(table, folder / "pairs.parquet", row_group_size=30)
    pyarrow.feather.write_feather(table, folder / "pairs.arrow", chunksize=30)
    units = ["".join(f'<tuv xml:lang="{code}"><seg>{pair[code]}</seg></tuv>' for code in pair) for pair in pairs]
    body = [f"<tu>{unit}</tu>" for unit in units]
    write_lines(folder / "pairs.tmx", ['<tmx version="1.4"><body>', *body, "</body></tmx>"])


def _pairs(folder, edition):
    _records(folder, edition)
    write_lines(folder / "a.txt", _texts(0, edition))
    write_lines(folder / "b.txt", _texts(1, edition))
    write_lines(folder / "pairs.tsv", map("\t".join, zip(sentences(10, 2), sentences(10, 3), strict=True)))


def _documents(folder, edition):
    _records(folder, edition)
    texts = _texts(0, edition)
    write_lines(folder / "documents.jsonl", [json.dumps({"text": text}) for text in texts])
    pyarrow.parquet.write_table(pyarrow.table({"text": texts}), folder / "documents.parquet", row_group_size=30)
    (folder / "lines.txt.gz").write_bytes(gzipped("\n".join(sentences(20, 2)).encode()))
    write_lines(folder / "vocab.txt", ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])
    pages = [page(article(seed, 1 + seed % 3)) for seed in [*range(8 + 2 * edition), 1]]
    write_warc(folder / "crawl.warc.gz", [response(f"https://example.org/{n}", each) for n, each in enumerate(pages)])
    write_chats(folder / "chats.jsonl", [chat("the mill ?", text) for text in texts if text])
    write_lines(folder / "chat.jinja", ["{% for turn in messages %}<s> {{ turn.content }} </s> {% endfor %}"])


def _functions(folder, edition):
    for split, numbers in ("train", range(100 + 20 * edition)), ("valid", range(95, 105)):
        write_lines(folder / f"{split}.asm", [f"mov eax , {7 * n:#x} ; imul eax , ebx ; ret" for n in numbers])
        write_lines(folder / f"{split}.eqn", [f"x * {7 * n}" for n in numbers])


def _frames(folder, edition):
    frames = [_frame(number) for number in [*range(40 + 5 * edition), 3, 4]]
    write_lines(folder / "train.xyz", frames)
    write_lines(folder / "test.xyz", [_frame(number) for number in range(38, 52)])
    write_lines(folder / "heads.yaml", [_HEADS])
    shutil.rmtree(folder / "systems", ignore_errors=True)
    published.write_deepmd(folder / "systems", published.crystals(6) + published.crystals(3 + edition, 1, ["Cu2"]))
    published.write_mptrj(folder / "mptrj.json", published.crystals(6, 2) + published.crystals(3, 3 + edition))
    published.write_spice(folder / "spice.hdf5", published.conformers(5 + edition))
    published.write_ani(folder / "ani.h5", published.conformers(5, 1))
    published.write_md17(folder / "md17.npz", published.conformers(15 + edition, 2, ["C2H4"]))


def _frame(number):
    """One has a large force."""
    rng = random.Random(number)
    elements = rng.choices("HCO", k=rng.randint(2, 5))
    keys = f"REF_energy={-len(elements) - rng.random():.4f} config_type=kind{number % 2} run={number // 3}"
    lines = [str(len(elements)), f"Properties=species:S:1:pos:R:3:REF_forces:R:3 {keys}"]
    for place, element in enumerate(elements):
        values = (1.5 * place, 0, 0, 50 if number == 7 else 0, 0, 0)
        lines.append(" ".join([element, *(f"{value + rng.random() / 4:.4f}" for value in values)]))
    return "\n".join(lines)
