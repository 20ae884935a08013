import json
import os
import subprocess
import sys

import pytest

from helpers.jobs import run_inline
from helpers.publishing import failing_to_commit
from helpers.support import TOOLS, write_lines
from shardmill.errors import RunError

HASH, OTHER_HASH = "0123456789abcdef" * 2, "f" * 32
INDEXES = [
    f"corpus/cache/GPTDataset_indices/{HASH}-GPTDataset-train-description.txt",
    f"corpus/cache/GPTDataset_indices/{HASH}-GPTDataset-valid-shuffle_index.npy",
    f"corpus/cache/T5MaskedWordPieceDataset_indices/{HASH}-T5MaskedWordPieceDataset-sample_index.npy",
    "corpus_train_0_indexmap_600ns_2048sl_1234s_packedpi_ac_doc_idx.npy",
    "corpus_test_indexmap_600ns_2048sl_1234s_sample_idx.npy",
    "corpus_train_indexmap_480mns_512msl_0.10ssp_1234s.npy",
    f"index-cache/{HASH}.dsc",
    f"index-cache/{HASH}_doc_idx.npy",
]
OTHERS = [
    "corpus/cache/GPTDataset_indices/notes.txt",
    "corpus_v2_train_indexmap_600ns_2048sl_1234s_doc_idx.npy",
    "corpus_train_indexmap_notes.npy",
    f"wiki/cache/GPTDataset_indices/{HASH}-GPTDataset-train-description.txt",
    f"index-cache/{OTHER_HASH}.dsc",
    f"index-cache/{OTHER_HASH}_doc_idx.npy",
]


@pytest.fixture
def run(tmp_path):
    def on_documents(count, **options):
        lines = ["old text"] * 100 + ["NEW TEXT"] * (count - 100)
        job = {"input": write_lines(tmp_path / "in.txt", lines), "tokenizer": "bytes", "append_eod": True}
        return run_inline("corpus", job, tmp_path / "out", **options)

    return on_documents


def train(output):
    for name in INDEXES + OTHERS:
        write_lines(output / name, ["Data prefix /data/" + ("corpus" if name in INDEXES else "old_corpus")])


def left(output):
    return [name for name in INDEXES + OTHERS if (output / name).exists()]


def is_warned(summary):
    return any("--data-cache-path" in warning for warning in summary["warnings"])


def test_indexes_go_when_the_data_changes_and_only_then(run, tmp_path):
    assert not is_warned(run(100))
    train(tmp_path / "out")
    for options in {}, {"shard_size": "200B"}:
        assert not is_warned(summary := run(100, **options))
        assert (summary["replaced"], left(tmp_path / "out")) == ([], INDEXES + OTHERS)
    assert is_warned(summary := run(200))
    assert (summary["removed_indexes"], left(tmp_path / "out")) == (sorted(INDEXES), OTHERS)
    assert is_warned(run(300))


def test_indexes_behind_a_link_go_too(run, tmp_path):
    run(100)
    (tmp_path / "scratch").mkdir()
    (tmp_path / "out/corpus").symlink_to(tmp_path / "scratch")
    train(tmp_path / "out")
    run(200)
    assert left(tmp_path / "out") == OTHERS


def test_fairseq_gets_no_advice_about_megatron(run):
    run(100, format="fairseq")
    assert not is_warned(run(200, format="fairseq"))


@pytest.mark.parametrize("failing", ["corpus.bin", "corpus.idx", "manifest.json"])
def test_no_index_outlives_an_interrupted_publish(run, tmp_path, failing):
    run(100)
    train(tmp_path / "out")
    with failing_to_commit(failing), pytest.raises(RunError, match="Input/output error"):
        run(200)
    assert left(tmp_path / "out") == OTHERS
    train(tmp_path / "out")
    assert is_warned(run(200))
    assert left(tmp_path / "out") == OTHERS


MEGATRON_SAMPLER = """
import json, sys, types, numpy
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
from megatron.core.datasets.indexed_dataset import IndexedDataset
from megatron.core.datasets.utils import Split
tokenizer = types.SimpleNamespace(eod=0, vocab_size=512, unique_identifiers={})
config = GPTDatasetConfig(
    random_seed=1, sequence_length=8, blend=([sys.argv[1]], None), split="1,0,0", tokenizer=tokenizer,
    reset_position_ids=False, reset_attention_mask=False, eod_mask_loss=False,
)
for _ in sys.stdin:
    data = IndexedDataset(sys.argv[1])
    samples = GPTDataset(data, sys.argv[1], numpy.arange(len(data), dtype="int32"), 600, Split.train, config)
    print("new:", sum(ord("N") in samples[number]["tokens"] for number in range(600)), flush=True)
"""


@pytest.mark.outside
def test_megatron_samples_the_new_documents(run, tmp_path):
    command = [sys.executable, "-c", MEGATRON_SAMPLER, tmp_path / "out/corpus"]
    environment = os.environ | {"PYTHONPATH": str(TOOLS / "megatron")}
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as trainer:

        def samples_with_new_text():
            print(file=trainer.stdin, flush=True)
            return next(json.loads(line[4:]) for line in trainer.stdout if line.startswith("new:"))

        run(100)
        assert samples_with_new_text() == 0
        assert len(run(1000)["removed_indexes"]) == 4
        assert samples_with_new_text() > 400
