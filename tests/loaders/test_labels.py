"""Sets with labels, written here by hand so that they can be made to disagree."""

import json

import numpy as np
import pytest

import shardmill
from helpers.support import write_lines
from shardmill.errors import InputError
from shardmill.formats.indexed import write_index
from shardmill.formats.tokens import TOKEN_FORMATS
from shardmill.formats.tokens.parquet import write_columns
from shardmill.loaders import CorpusItems, CorpusWindows
from shardmill.ragged import Ragged

IDS = [list(b"Q:yesQ:no"), list(b"Q:ok")]
LABELS = [[-100, -100, *b"yes", ord("Q"), -100, *b"no"], [-100, -100, *b"ok"]]
POSITIONS = [[0, 1, 2, 3, 4, 0, 1, 2, 3], [0, 1, 2, 3]]


def write_set(folder, form, labels=LABELS):
    """Returns the files that the set is read from."""
    if form == "parquet":
        (folder / "train").mkdir()
        columns = {"input_ids": IDS, "labels": labels, "position_ids": POSITIONS}
        write_columns(folder / "train/00000.parquet", {k: Ragged.from_rows(v) for k, v in columns.items()})
        return [f"{folder}/train/00000.parquet"]
    np.array([5, 4, 4], "<u4").tofile(folder / "corpus.doclens")
    if form == "jsonl":
        lines = [json.dumps({"tokens": ids, "labels": each}) for ids, each in zip(IDS, labels, strict=True)]
        return [str(write_lines(folder / "corpus.jsonl", lines))]
    for stem, rows in ("corpus", Ragged.from_rows(IDS)), ("corpus_labels", Ragged.from_rows(labels)):
        rows.values.tofile(folder / f"{stem}.bin")
        with (folder / f"{stem}.idx").open("wb") as stream:
            write_index(stream, [rows.lengths], len(rows), "megatron", "<i4")
    return [f"{folder}/corpus.idx", f"{folder}/corpus_labels.idx"]


@pytest.mark.parametrize("form", ["megatron", "jsonl", "parquet"])
def test_no_label_crosses_from_one_document_to_the_next(tmp_path, form):
    write_set(tmp_path, form)
    first, second = CorpusItems(tmp_path)
    assert first["labels"].tolist() == [-100, -100, *b"yes", -100, -100, *b"no"]
    assert (second["labels"].tolist(), second["position_ids"].tolist()) == (LABELS[1], POSITIONS[1])


@pytest.mark.parametrize("form", ["megatron", "parquet"])
def test_windows_have_the_sets_own_labels(tmp_path, form):
    write_set(tmp_path, form)
    assert CorpusWindows(tmp_path, 6)[1]["labels"].tolist() == [-100, *b"no", -100, -100, *b"o"]


@pytest.mark.parametrize("form", ["megatron", "jsonl", "parquet"])
def test_labels_that_do_not_fit_their_items_are_a_fault(tmp_path, form):
    urls = write_set(tmp_path, form, LABELS[::-1])
    with pytest.raises(
        InputError, match=r"different item sizes than|number of labels differs|one (label|value) for each token"
    ):
        TOKEN_FORMATS.load(form)().open(urls).check()


def test_inspect_shows_what_is_learned_and_no_set_of_labels(tmp_path, call):
    write_set(tmp_path, "megatron")
    assert shardmill.inspect(tmp_path)["sets"] == ["corpus"]
    shown = call("inspect", tmp_path, "--item", 1, "--tokenizer", "bytes")
    assert "labels     2 tokens count towards the loss\n  learned    ok\n" in shown
