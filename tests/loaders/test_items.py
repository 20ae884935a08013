import pickle
import shutil
from itertools import chain

import datasets
import fsspec
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from transformers import LlamaConfig, LlamaForCausalLM

from helpers.jobs import run_inline
from helpers.mixtures import PACKED, TEXTS, mixed_job
from helpers.support import items_of
from shardmill.arrange import packing
from shardmill.errors import InputError
from shardmill.formats.tokens import doclens, parquet
from shardmill.loaders import CorpusCollator, CorpusItems, CorpusWindows

pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")

FORMATS = ["megatron", "jsonl", "parquet", "nanogpt"]


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    """One set in each format. Parquet has several files, each with several row groups."""
    folder = tmp_path_factory.mktemp("packed")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packing, "WINDOW_TOKENS", 2000)
        patch.setattr(parquet, "_TOKENS_PER_ROW_GROUP", 500)
        for form in FORMATS:
            job = mixed_job(folder) | PACKED | {"cache_dir": folder / "cache"}
            run_inline("corpus", job, folder / form, format=form, valid_fraction=0.1)
    assert len(list(folder.glob("parquet/train/*"))) > 2
    return folder


def as_lists(items):
    return [{name: values.tolist() for name, values in item.items()} for item in items]


def documents_in(item):
    return torch.tensor_split(item["input_ids"], (item["position_ids"] == 0).nonzero()[1:, 0])


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(("split", "stem"), [("train", "corpus"), ("valid", "valid")])
def test_positions_restart_at_each_document(packed, form, split, stem, monkeypatch):
    monkeypatch.setattr(doclens, "_PIECES_PER_BLOCK", 3)
    monkeypatch.setattr(doclens, "_BLOCKS_PER_READ", 4)
    items, texts = CorpusItems(packed / form, split), set(chain(*TEXTS.values()))
    assert [item["input_ids"].tolist() for item in items] == items_of(packed / "megatron" / stem)
    for item in *items, items[-1]:
        documents = documents_in(item)
        assert {bytes(each.tolist()).decode() for each in documents} <= {f"{text}\0" for text in texts}
        assert item["position_ids"].tolist() == [at for each in documents for at in range(len(each))]


@pytest.mark.parametrize("form", ["parquet", "nanogpt"])
@pytest.mark.parametrize(("length", "split"), [(37, "train"), (2500, "train"), (20, "valid")])
def test_windows_are_the_same_in_any_format(packed, form, length, split):
    found, expected = (CorpusWindows(packed / each, length, split) for each in (form, "megatron"))
    assert as_lists(found) == as_lists(expected)


@pytest.mark.parametrize("form", FORMATS)
def test_a_url_a_pickle_a_worker_and_a_bare_copy_give_the_same_items(packed, form, tmp_path):
    items = CorpusItems(packed / form)
    expected = as_lists(items)
    assert len(pickle.dumps(items)) < 4000
    assert as_lists(DataLoader(items, None, num_workers=1, multiprocessing_context="fork", timeout=60)) == expected
    fsspec.filesystem("memory").put(str(packed / form), f"/items/{form}", recursive=True)
    assert as_lists(pickle.loads(pickle.dumps(CorpusItems(f"memory://items/{form}")))) == expected
    shutil.copytree(packed / form, tmp_path / "bare", ignore=shutil.ignore_patterns(".shardmill", "manifest.json"))
    assert as_lists(CorpusItems(tmp_path / "bare")) == expected


@pytest.mark.parametrize("form", FORMATS)
def test_a_replaced_set_is_refused(form, tmp_path):
    job = mixed_job(tmp_path) | PACKED | {"format": form}
    run_inline("corpus", job, tmp_path / "out")
    items = CorpusItems(tmp_path / "out")
    run_inline("corpus", job, tmp_path / "out", seed=1)
    with pytest.raises(InputError, match="was replaced after the dataset was made"):
        items[0]


def test_a_packed_batch_has_the_loss_of_its_documents_taken_alone(packed):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=256, initializer_range=0.5, **sizes))
    by_length = sorted(CorpusItems(packed / "parquet"), key=lambda item: len(item["input_ids"]))
    items = [by_length[0], *by_length[-3:]]
    assert len(items[0]["input_ids"]) < 64
    alone = [{"input_ids": document} for item in items for document in documents_in(item)]
    together, apart = (model(**CorpusCollator()(each)).loss.item() for each in (items, alone))
    assert together == pytest.approx(apart, rel=1e-5)


def test_the_collator_takes_lists_and_makes_positions_from_lengths():
    batch = CorpusCollator()([{"input_ids": [5, 6, 7], "seq_lengths": [1, 2]}, {"input_ids": [8], "seq_lengths": [1]}])
    assert batch["position_ids"].tolist() == [[0, 0, 1], [0, 0, 1]]
    assert batch["labels"].tolist() == [[-100, -100, 7], [-100, -100, -100]]


def test_the_collator_pads_and_keeps_given_labels():
    items = [{"input_ids": [5, 6, 7], "labels": [-100, 6, 7]}, {"input_ids": [8], "labels": [8]}]
    batch = CorpusCollator(9)([{name: torch.tensor(values) for name, values in item.items()} for item in items])
    assert as_lists([batch]) == [
        {
            "input_ids": [[5, 6, 7], [8, 9, 9]],
            "attention_mask": [[1, 1, 1], [1, 0, 0]],
            "labels": [[-100, 6, 7], [8, -100, -100]],
        }
    ]


def test_the_datasets_library_loads_the_parquet_folder(packed, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    loaded = datasets.load_dataset(str(packed / "parquet"), cache_dir=str(tmp_path))
    assert list(loaded) == ["train", "validation"]
    lengths = [list(map(len, documents_in(item))) for item in CorpusItems(packed / "megatron")]
    assert list(loaded["train"]["seq_lengths"]) == lengths
    loaded = loaded.remove_columns("seq_lengths")
    assert list(loaded["train"]) == as_lists(CorpusItems(packed / "megatron"))
    assert list(loaded["validation"]) == as_lists(CorpusItems(packed / "megatron", "valid"))


@pytest.mark.parametrize(("name", "stem"), [("train", "corpus"), ("val", "valid")])
def test_nanogpt_maps_its_files_as_flat_uint16(packed, name, stem):
    tokens = np.memmap(packed / f"nanogpt/{name}.bin", dtype=np.uint16, mode="r")
    assert tokens.tolist() == list(chain(*items_of(packed / "megatron" / stem)))
