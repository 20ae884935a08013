"""Each other way in or out, as a share of its flow's plain rate per CPU-second, without start-up."""

import csv
import gzip
import shutil
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from xml.sax.saxutils import escape

import orjson

from benchmarks import tlm
from benchmarks.distinct_text import write_documents
from benchmarks.harness import ROOT, flow, megabytes, report, scratch, timed
from helpers.makers import makers_name

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
Writer = Callable[[Path, list], None]


def _jsonl(path: Path, records: Iterable[object]) -> None:
    path.write_bytes(b"".join(orjson.dumps(record) + b"\n" for record in records))


def _csv(path: Path, rows: Iterable[Iterable[str]]) -> None:
    with path.open("w", newline="") as stream:
        csv.writer(stream).writerows(rows)


def _documents(folder: Path, texts: list[str]) -> None:
    _jsonl(folder / "in.jsonl", ({"text": text} for text in texts))


def _gzip(folder: Path, texts: list[str]) -> None:
    for half in 0, 1:
        lines = b"".join(orjson.dumps({"text": text}) + b"\n" for text in texts[half::2])
        (folder / f"{half}.jsonl.gz").write_bytes(gzip.compress(lines, 1))


def _small_files(folder: Path, texts: list[str]) -> None:
    for number in range(0, len(texts), 8):
        _jsonl(folder / f"{number:06}.jsonl", ({"text": text} for text in texts[number : number + 8]))


def _parquet(folder: Path, texts: list[str]) -> None:
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table({"text": texts}), folder / "in.parquet", row_group_size=1000)


def _conversations(folder: Path, texts: list[str]) -> None:
    """Four turns of 500 characters each."""
    turns = (text[at : at + 500] for text in texts for at in range(0, len(text) - 500, 500))
    said = (turn for turn in turns if turn.strip())
    roles = ("user", "assistant") * 2
    chats = (
        [{"role": r, "content": t} for r, t in zip(roles, four, strict=True)] for four in zip(*[said] * 4, strict=False)
    )
    _jsonl(folder / "in.jsonl", ({"messages": messages} for messages in chats))


def _tmx(folder: Path, pairs: list[tuple[str, str]]) -> None:
    unit = '<tu><tuv xml:lang="en"><seg>{}</seg></tuv><tuv xml:lang="de"><seg>{}</seg></tuv></tu>\n'
    units = "".join(unit.format(*map(escape, pair)) for pair in pairs)
    (folder / "in.tmx").write_text(f'<tmx version="1.4"><header srclang="en"/><body>\n{units}</body></tmx>\n')


def _tsv(folder: Path, pairs: list[tuple[str, str]]) -> None:
    (folder / "in.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in pairs))


def _compare(
    name: str, input_flag: str, records: list, size: float, ways: dict[str, tuple[Writer, list, float]]
) -> float:
    """The first way is the plain one. Start-up is the same job on a little input. Returns the last way's rate."""
    plain = 0.0
    for label, (write, flags, least) in ways.items():
        seconds = []
        for some, shard_size in (records[: len(records) // 200], "300kB"), (records, "32MB"):
            write(folder := scratch("way"), some)
            seconds.append(flow(name, input_flag, folder, "--shard_size", shard_size, *flags, runs=1).cpu_seconds)
        rate = 0.995 * size / (seconds[1] - seconds[0])
        if plain:
            report(f"  {label} ({rate:.0f} MB/CPU-s)", rate / plain, "×", at_least=least)
        else:
            report(f"{name}: {label}", plain := rate, "MB/CPU-s")
    shutil.rmtree(folder)
    return rate


def main() -> None:
    folder = write_documents(0.5)
    texts = [orjson.loads(line)["text"] for path in sorted(folder.iterdir()) for line in path.open("rb")]
    _documents(evaluation := scratch("evaluation"), [text[:2000] for text in texts[::100]])
    qwen = ["--tokenizer", makers_name("qwen"), "--special_tokens", "text"]
    chat = ["--tokenizer", CHAT_MODEL, "--special_tokens", "text", "--chat_key", "messages"]
    flow("corpus", "--input", evaluation, *qwen, "--runner", "inline", runs=1)  # freezes the tokenizer
    corpus_ways: dict[str, tuple[Writer, list, float]] = {
        "JSONL to Megatron's files": (_documents, qwen, 0),
        "in files of eight documents": (_small_files, qwen, 0.5),
        "gzip": (_gzip, qwen, 0.5),
        "CSV": (lambda to, some: _csv(to / "in.csv", [["text"], *([text] for text in some)]), qwen, 0.5),
        "Parquet": (_parquet, qwen, 0.5),
        "--format parquet": (_documents, [*qwen, "--format", "parquet"], 0.5),
        "--format jsonl": (_documents, [*qwen, "--format", "jsonl"], 0.5),
        "--exclude": (_documents, [*qwen, "--exclude", evaluation], 0.5),
        "--near_dedup": (_documents, [*qwen, "--near_dedup"], 0.2),
        "SentencePiece (Mistral)": (_documents, ["--tokenizer", makers_name("mistral"), *qwen[2:]], 0.2),
        "conversations": (_conversations, [*chat, "--on_error", "skip"], 0.2),
    }
    of_conversations = _compare("corpus", "--input", texts, megabytes(folder), corpus_ways)
    _conversations(few := scratch("way"), some := texts[::40])
    peer = timed(sys.executable, ROOT / "benchmarks/peers/chat_template.py", CHAT_MODEL, few / "in.jsonl")
    share = sum(map(len, some)) / sum(map(len, texts))
    peer_rate = share * megabytes(folder) / float(peer.output)
    report("  conversations, relative to apply_chat_template", of_conversations / peer_rate, "×", at_least=8)

    # Each copy gets a number, so that no pair repeats.
    sides = [tuple(" ".join(side.decode().split()) for side in pair) for pair in tlm.ntrex()]
    pairs = [(f"{source} {copy}", f"{target} {copy}") for copy in range(4) for source, target in sides]
    named = ["--no-shuffle", "--columns", "en", "de"]
    tlm_ways: dict[str, tuple[Writer, list, float]] = {
        "TSV": (_tsv, ["--no-shuffle"], 0),
        "CSV": (lambda to, some: _csv(to / "in.csv", [["en", "de"], *some]), named, 0.5),
        "JSONL": (lambda to, some: _jsonl(to / "in.jsonl", ({"en": en, "de": de} for en, de in some)), named, 0.5),
        "TMX": (_tmx, named, 0.2),
    }
    _compare("tlm", "--input_pairs", pairs, sum(len(side.encode()) for pair in pairs for side in pair) / 1e6, tlm_ways)
