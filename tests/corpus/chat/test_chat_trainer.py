"""The guide's commands, and transformers' real Trainer on what they write."""

import re
import shlex

import pytest

from helpers.conversations import answers_of, learned, random_chats
from helpers.support import ROOT, command

pytestmark = pytest.mark.outside


@pytest.fixture
def model(smol, tmp_path, monkeypatch):
    import datasets
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    # Large weights, so that the loss depends clearly on which tokens count and on what they attend to.
    return LlamaForCausalLM(LlamaConfig(vocab_size=len(smol), initializer_range=0.5, **sizes))


def test_the_guide_runs(model, tmp_path):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/chat.md").read_text(), re.DOTALL))
    (tmp_path / "chats.jsonl").write_text(blocks["json"])
    for line in blocks["sh"].replace("\\\n", "").splitlines():
        done = command(*shlex.split(line)[1:], cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    assert "The miller." in done.stdout
    model.save_pretrained("tiny")
    names = {}
    exec(re.sub(r'from_pretrained\("[^"]*"', 'from_pretrained("tiny"', blocks["python"]), names)
    assert not names["model"].lm_head.weight.equal(model.lm_head.weight)


@pytest.mark.parametrize("library", ["transformers", "trl", "trl with our collator"])
def test_the_trainers_loss_is_that_of_the_answers_in_each_conversation_alone(job, model, smol, library):
    import torch
    from datasets import load_dataset
    from transformers import Trainer, TrainingArguments
    from trl import SFTConfig, SFTTrainer

    from shardmill.loaders import CorpusCollator

    chats = random_chats(6)
    job(chats, shuffle=True, pack="whole", seq_len=400)
    data = load_dataset("parquet", data_files="out/train/*.parquet", split="train")
    assert 1 < len(data) < len(chats)
    answers = [f"{answer}<|im_end|>" for messages in chats for answer in answers_of(messages)]
    assert sorted(text for row in data for text in learned(smol, row["labels"])) == sorted(answers)

    losses = []
    for messages in chats:
        ids = torch.tensor(smol.apply_chat_template(messages)["input_ids"])
        with torch.no_grad():
            of_next = torch.nn.functional.cross_entropy(model(ids[None]).logits[0, :-1], ids[1:], reduction="none")
        for turn in (number for number, message in enumerate(messages) if message["role"] == "assistant"):
            start = len(smol.apply_chat_template(messages[:turn], add_generation_prompt=True)["input_ids"])
            before_line_end = len(smol.apply_chat_template(messages[: turn + 1])["input_ids"]) - 1
            losses += of_next[start - 1 : before_line_end - 1].tolist()

    settings = {"max_steps": 3, "learning_rate": 0.02, "logging_steps": 1, "save_strategy": "no", "use_cpu": True}
    settings["per_device_train_batch_size"] = len(data)
    given = {"train_dataset": data, "data_collator": None if library == "trl" else CorpusCollator()}
    if library == "transformers":
        trainer = Trainer(model, TrainingArguments("checkpoints", **settings), **given)
    else:
        trainer = SFTTrainer(model, SFTConfig("checkpoints", bf16=False, **settings), processing_class=smol, **given)
    trainer.train()
    first, _, last = (entry["loss"] for entry in trainer.state.log_history if "loss" in entry)
    assert first == pytest.approx(sum(losses) / len(losses), rel=1e-4)
    assert last < first
