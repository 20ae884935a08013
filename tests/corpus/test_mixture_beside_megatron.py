"""megatron-core's GPTDataset trains a model from a shuffled mixture."""

import json
import os
import subprocess
import sys

import pytest

from helpers.jobs import run_inline
from helpers.mixtures import mixed_job
from helpers.support import TOOLS

pytestmark = pytest.mark.outside

TRAINER = """
import json, sys, types, numpy, torch
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
from megatron.core.datasets.indexed_dataset import IndexedDataset
from megatron.core.datasets.utils import Split

torch.manual_seed(0)
torch.set_num_threads(1)
tokenizer = types.SimpleNamespace(eod=0, vocab_size=512, unique_identifiers={})
config = GPTDatasetConfig(
    random_seed=1, sequence_length=32, blend=([sys.argv[1]], None), split="1,0,0", tokenizer=tokenizer,
    reset_position_ids=True, reset_attention_mask=False, eod_mask_loss=True,
)
data = IndexedDataset(sys.argv[1])
samples = GPTDataset(data, sys.argv[1], numpy.arange(len(data), dtype="int32"), None, Split.train, config)
model = torch.nn.Sequential(torch.nn.Embedding(512, 16), torch.nn.Linear(16, 512))
optimizer, losses, seen = torch.optim.AdamW(model.parameters(), 0.05), [], []
for batch in torch.utils.data.DataLoader(samples, 8):
    each = torch.nn.functional.cross_entropy(model(batch["tokens"]).transpose(1, 2), batch["labels"], reduction="none")
    loss = (each * batch["loss_mask"]).sum() / batch["loss_mask"].sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
    seen += batch["tokens"].flatten().tolist()
print(json.dumps({"losses": losses, "seen": seen}))
"""


def test_a_model_learns_and_sees_each_source_at_its_weight(tmp_path):
    summary = run_inline("corpus", mixed_job(tmp_path), tmp_path / "out", append_eod=True)
    environment = os.environ | {"PYTHONPATH": str(TOOLS / "megatron")}
    command = [sys.executable, "-c", TRAINER, tmp_path / "out/corpus"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout.splitlines()[-1])
    assert max(result["losses"][-3:]) < result["losses"][0] / 3
    assert len(result["seen"]) == (summary["details"]["corpus"]["tokens"] - 1) // 32 * 32
    assert result["seen"].count(ord("a")) / result["seen"].count(ord("b")) == pytest.approx(2, rel=0.1)
