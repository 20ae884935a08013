"""`inspect`, `verify`, `clean` and the report, on mixed and packed sets in each format."""

import json
import re

import numpy as np
import pytest

import shardmill
from helpers.jobs import run_inline
from helpers.mixtures import PACKED, TEXTS, mixed_job
from helpers.support import XLMR, computed, data_files, write_lines
from shardmill.errors import InputError, VerificationError
from shardmill.outputs.cleaning import clean
from shardmill.outputs.locating import find_output
from shardmill.report.page import as_markdown
from shardmill.report.summary import as_text
from shardmill.storage.blobs import digest_of


@pytest.fixture
def run(tmp_path):
    return lambda **options: run_inline("corpus", mixed_job(tmp_path), tmp_path / "out", **options)


def rewrite(path, data):
    """With a manifest to match, so that only the structure can give the damage away."""
    path.write_bytes(data)
    folder = next(parent for parent in path.parents if parent.name == "out")
    record = json.loads((folder / "manifest.json").read_text())
    record["files"][str(path.relative_to(folder))] = {"size": len(data), "blocks": [[len(data), digest_of(data)]]}
    (folder / "manifest.json").write_text(json.dumps(record))


@pytest.mark.parametrize("packing", [{}, PACKED, {"pack": "concat", "seq_len": 50}], ids=["none", "whole", "concat"])
@pytest.mark.parametrize("form", ["megatron", "jsonl", "parquet", "nanogpt"])
def test_each_document_of_an_item_is_traced_to_its_line(run, tmp_path, form, packing):
    details, out = run(format=form, valid_fraction=0.1, **packing)["details"], tmp_path / "out"
    shardmill.verify(out)
    names = shardmill.inspect(out)["sets"]
    assert len(names) == 2
    for name in names:
        count = details[name]["items"]
        for number in 0, count // 2, count - 1:
            item = shardmill.inspect(out, item=number, set=name)
            documents = item["documents"] if packing else [{"start": 0, "tokens": 99, "source": item["source"][0]}]
            pieces = [item["text"][each["start"] :][: each["tokens"]] for each in documents]
            assert "".join(pieces) == item["text"] != ""
            for piece, each in zip(pieces, documents, strict=True):
                path, line = each["source"].split(", line ")
                text = TEXTS[path[-5]][int(line) - 1] + "\0" * bool(packing or form in ("megatron", "nanogpt"))
                assert piece in text if packing.get("pack") == "concat" else piece == text
        with pytest.raises(InputError, match=f"has no item {count}: it has {count}"):
            shardmill.inspect(out, item=count, set=name)


def test_the_command_shows_a_document_twice_if_an_item_holds_it_twice(tmp_path, call):
    job = {"input": write_lines(tmp_path / "a.txt", ["mill"]), "tokenizer": "bytes", "total_tokens": "10"}
    run_inline("corpus", job, tmp_path / "out", format="parquet", pack="concat", seq_len=10)
    shown = call("inspect", tmp_path / "out/train", "--item", 0)
    assert (
        f"documents  tokens 0-4  {tmp_path}/a.txt, line 1\n             tokens 5-9  {tmp_path}/a.txt, line 1" in shown
    )


def test_a_new_format_leaves_nothing_of_the_old_one(run, tmp_path):
    out, blocks = tmp_path / "out", {"format": "infoxlm", "tokenizer": XLMR, "seq_len": 64}
    for options, names in [
        ({"format": "parquet", **PACKED}, "train train/00000.parquet valid valid/00000.parquet"),
        ({"format": "nanogpt", **PACKED}, "meta.pkl train.bin train.doclens train.idx val.bin val.doclens val.idx"),
        (blocks, "dict.txt train.0.bin train.0.idx valid.0.bin valid.0.idx"),
        ({"format": "jsonl", **PACKED}, "corpus.doclens corpus.jsonl valid.doclens valid.jsonl"),
        ({}, "corpus.bin corpus.idx valid.bin valid.idx"),
    ]:
        run(valid_fraction=0.1, **options)
        found = {str(path.relative_to(out)) for path in out.rglob("*") if ".shardmill" not in path.parts}
        assert found == {*names.split(), "manifest.json", "report.html"}
        shardmill.verify(out)
        item = shardmill.inspect(out, item=1)
        assert item["source"]
        assert re.search(r"[ab]\d+\.", item["text"])


def test_cleaning_keeps_the_set_and_its_origins(run, tmp_path):
    run(format="nanogpt", seed=1)
    run(format="parquet", **PACKED)
    out = tmp_path / "out"
    before, item = data_files(out), shardmill.inspect(out, item=3)
    assert clean(find_output(str(out)), only_unused=True).freed_files
    assert computed(run(format="parquet", **PACKED)) == {}
    assert clean(find_output(str(out)), only_unused=False).freed_files
    assert (data_files(out), shardmill.inspect(out, item=3)) == (before, item)


@pytest.mark.parametrize("form", ["megatron", "jsonl"])
def test_verify_holds_the_document_lengths_to_the_items(run, tmp_path, form):
    run(format=form, **PACKED)
    path = tmp_path / "out/corpus.doclens"
    lengths = np.fromfile(path, "<u4")
    for data, fault in [
        (lengths[1:].tobytes(), "counts [0-9,]+ tokens, but its data set has"),
        (np.sort(lengths).tobytes(), "lists a document that crosses the end of an item"),
        (b"abc", "is not a list of uint32 lengths"),
    ]:
        rewrite(path, data)
        with pytest.raises(VerificationError, match=rf"corpus\.doclens {fault}"):
            shardmill.verify(tmp_path / "out")


def test_verify_names_a_broken_or_foreign_parquet_file(run, tmp_path):
    run(format="parquet")
    path = tmp_path / "out/train/00000.parquet"
    path.with_name("old.parquet").write_bytes(path.read_bytes())
    rewrite(path, path.read_bytes()[:-20])
    with pytest.raises(VerificationError) as caught:
        shardmill.verify(tmp_path / "out")
    broken, foreign = caught.value.faults
    assert "00000.parquet is not a readable Parquet file" in broken
    assert "old.parquet is not in the manifest" in foreign


def test_the_sources_are_a_table_wherever_the_summary_is_shown(run, tmp_path, call):
    summary = run(**PACKED)
    source, counts = summary["details"]["sources"]["b"], summary["counts"]
    cells = ["b", str(source["records"]), f"{source['tokens']:,}", f"{source['share']:.1%}", f"{source['passes']:.2f}"]
    for text in as_text(summary), call("inspect", tmp_path / "out"):
        assert cells in [line.split() for line in text.splitlines()]
        assert re.search(r"sources +name +records +tokens +share +passes\n", text)
        assert re.search(r"method whole, seq_len 64, fill \d+\.\d\d%, cut documents 0", text)
    assert f"\n| {' | '.join(cells)} |" in as_markdown(summary)
    page = (tmp_path / "out/report.html").read_text()
    assert "".join(f"<td>{cell}</td>" for cell in cells) in page
    assert f"<small>repeated</small><b>{counts['repeated']}</b>" in page
    assert counts["dropped"]["not_sampled"] > 0.1 * counts["read"]
    assert "records dropped" not in page
