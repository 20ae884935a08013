"""The guide's commands, and transformers' real Trainer on what they write."""

import json
import re
import shlex
from copy import deepcopy

import pytest

from helpers.conversations import TEMPLATES, answers_of, chat, learned, random_chats
from helpers.support import ROOT, command, write_lines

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
    (tmp_path / "alpaca.json").write_text(blocks["json"])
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


def trainer_of(summary, model, tokenizer, data, **more):
    """With the very settings that the summary prints."""
    import trl

    name, config, printed = re.fullmatch(r"trl\.(\w+) with (\w+)\((.*)\)", summary["train_command"]).groups()
    settings = {"max_steps": 3, "learning_rate": 0.02, "logging_steps": 1, "save_strategy": "no", "use_cpu": True}
    settings |= {"bf16": False, "per_device_train_batch_size": len(data), **eval(f"dict({printed})")}
    arguments = getattr(trl, config)("checkpoints", **settings)
    return getattr(trl, name)(model, args=arguments, train_dataset=data, processing_class=tokenizer, **more)


@pytest.mark.parametrize(
    ("shape", "trainer_name"),
    [
        (lambda n: {"instruction": f"Q{n}", "output": "Good"}, "SFTTrainer"),
        (lambda n: {"prompt": chat(f"Q{n}"), "completion": "Good"}, "SFTTrainer"),
        (lambda n: {"prompt": f"Q{n}", "completion": " Good"}, "SFTTrainer"),
        (lambda n: {"instruction": f"Q{n}", "chosen": "Good", "rejected": "Bad"}, "DPOTrainer"),
        (lambda n: {"messages": chat(f"Q{n}", ("Bad", "Good")[n % 2]), "label": bool(n % 2)}, "KTOTrainer"),
    ],
)
def test_trl_trains_on_the_records_with_the_printed_settings(job, model, smol, tmp_path, shape, trainer_name):
    from datasets import load_dataset

    path = write_lines(tmp_path / "in.jsonl", [json.dumps(shape(n)) for n in range(4)])
    summary = job(input=path, tokenizer="", chat_key="", format="jsonl")
    data, tokenizer = load_dataset("json", data_files="out/corpus.jsonl", split="train"), deepcopy(smol)
    if "messages" in data.column_names:
        # TRL finds the answers only by a template's marks, and SmolLM2's has none.
        tokenizer.chat_template = (TEMPLATES / "marked.jinja").read_text()
    more = {} if trainer_name == "SFTTrainer" else {"ref_model": deepcopy(model)}
    trainer = trainer_of(summary, model, tokenizer, data, **more)
    assert type(trainer).__name__ == trainer_name
    if not more:
        [labels] = trainer.data_collator([trainer.train_dataset[0]])["labels"].tolist()
        assert [said.replace("<|im_end|>", "").strip() for said in learned(smol, labels)] == ["Good"]
    trainer.train()
    first, _, last = (entry["loss"] for entry in trainer.state.log_history if "loss" in entry)
    assert last < first


@pytest.mark.parametrize("collator", ["trl", "ours"])
def test_packed_conversations_keep_their_labels_and_do_not_see_each_other(job, model, smol, collator):
    import torch
    from datasets import load_dataset

    from shardmill.loaders import CorpusCollator

    # Longer than the 1,024 tokens after which TRL would cut.
    chats = [chat(f"Q{n}", f"{n}" + " word" * 400) for n in range(3)]
    summary = job(chats, chat_key="", pack="whole", seq_len=2048)
    data = load_dataset("parquet", data_files="out/train/*.parquet", split="train")
    trainer = trainer_of(summary, model, smol, data, data_collator=CorpusCollator() if collator == "ours" else None)
    batch = dict(next(iter(trainer.get_train_dataloader())))
    [labels], (first, second, _) = batch["labels"].tolist(), data[0]["seq_lengths"]
    assert sorted(learned(smol, labels)) == [f"{messages[1]['content']}<|im_end|>" for messages in chats]

    def states(ids):
        given = {name: batch[name] for name in ("attention_mask", "position_ids") if name in batch}
        with torch.no_grad():
            return model.model(ids, use_cache=False, **given).last_hidden_state[0]

    changed = batch["input_ids"].clone()
    changed[0, first : first + second] = 100
    differs = (states(changed) != states(batch["input_ids"])).any(dim=1)
    assert differs.nonzero().flatten().tolist() == list(range(first, first + second))
    assert trainer.train().global_step == 3
