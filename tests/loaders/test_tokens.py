import json
import shutil
import subprocess
import sys

import fsspec
import pytest
import torch
from torch.utils.data import DataLoader
from transformers import AutoTokenizer, BertConfig, BertForMaskedLM, GPT2Config, GPT2LMHeadModel

from helpers.jobs import make_job, run_inline
from helpers.support import BERT, GPT2, items_of, write_lines
from shardmill.errors import InputError
from shardmill.loaders import CorpusWindows, TlmCollator, TlmItems


def losses_of(model, loader, steps):
    optimizer, losses = torch.optim.AdamW(model.parameters(), 1e-2), []
    for batch, _ in zip(loader, range(steps), strict=False):
        loss = model(**batch).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert len(losses) == steps
    return losses


def test_a_masked_model_learns_from_the_items(outputs):
    collator = TlmCollator.for_output(outputs / "tlm")
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = BertForMaskedLM(BertConfig(vocab_size=collator.vocab_size, **sizes))
    losses = losses_of(model, DataLoader(TlmItems(outputs / "tlm"), 8, shuffle=True, collate_fn=collator), 30)
    assert max(losses[-5:]) < losses[0] / 2


def test_a_causal_model_learns_from_the_windows(outputs):
    config = GPT2Config(vocab_size=512, n_positions=32, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    losses = losses_of(GPT2LMHeadModel(config), DataLoader(CorpusWindows(outputs / "corpus", 32), 8, shuffle=True), 50)
    # Under what the bytes' frequencies alone would give, so the order of the tokens was learnt.
    assert max(losses[-5:]) < 2 < losses[0]


def test_items_are_the_pairs_in_order(outputs):
    items, tokenizer = TlmItems(outputs / "tlm"), AutoTokenizer.from_pretrained(BERT)
    sides = [(outputs / "in" / name).read_text().splitlines() for name in ("a.txt", "b.txt")]
    first, second = (tokenizer(side, add_special_tokens=False)["input_ids"] for side in sides)
    expected = [[101, *a[:10], 102, *b[:10], 102] for a, b in zip(first + second, second + first, strict=True)]
    assert [item.tolist() for item in items] == expected
    assert items.sizes.tolist() == list(map(len, expected))
    assert torch.equal(TlmItems(outputs / "tlm/train.0")[-1], items[799])


@pytest.mark.parametrize(("length", "stride"), [(1, 97), (64, None), (65, 64), (50, 333)])
@pytest.mark.parametrize(("split", "stem"), [("train", "corpus"), ("valid", "valid")])
def test_windows_are_slices_of_the_joined_documents(outputs, length, stride, split, stem):
    tokens = [token for item in items_of(outputs / "corpus" / stem) for token in item]
    slices = [tokens[start : start + length] for start in range(0, len(tokens), stride or length)]
    windows = list(CorpusWindows(outputs / "corpus", length, split, stride))
    assert [window["input_ids"].tolist() for window in windows] == [each for each in slices if len(each) == length]
    assert all(torch.equal(window["labels"], window["input_ids"]) for window in windows)


def test_a_url_gives_the_same_windows(outputs):
    fsspec.filesystem("memory").put(str(outputs / "corpus"), "/windows", recursive=True)
    far, near = CorpusWindows("memory://windows", 16), CorpusWindows(outputs / "corpus", 16)
    assert len(far) == len(near)
    assert torch.equal(far[-1]["input_ids"], near[-1]["input_ids"])


def test_masking_has_berts_shares_and_spares_padding_and_special_tokens(outputs):
    collator, items = TlmCollator.for_output(outputs / "tlm"), list(TlmItems(outputs / "tlm")) * 10
    assert (collator.pad_id, collator.mask_id, collator.special_ids) == (0, 103, (100, 101, 102))
    batch = collator(items)
    ids, chosen = batch["input_ids"], batch["labels"] != -100
    restored = torch.where(chosen, batch["labels"], ids)
    assert all(
        torch.equal(row[real == 1], item)
        for row, real, item in zip(restored, batch["attention_mask"], items, strict=True)
    )
    assert (ids[batch["attention_mask"] == 0] == 0).all()
    plain = ~torch.isin(restored, torch.tensor([0, 100, 101, 102]))
    assert not (chosen & ~plain).any()
    assert chosen.sum() / plain.sum() == pytest.approx(0.15, abs=0.01)
    assert (ids[chosen] == 103).float().mean() == pytest.approx(0.8, abs=0.02)
    assert (ids == restored)[chosen].float().mean() == pytest.approx(0.1, abs=0.02)


def test_the_shortest_batch_has_something_to_predict_unless_masking_is_off():
    item = torch.tensor([2, 5, 3])
    for _ in range(50):
        batch = TlmCollator(6, 0, 1, (2, 3))([item])
        assert batch["labels"].tolist() == [[-100, 5, -100]]
        assert batch["input_ids"][0, 1] in (1, 4, 5)
    assert TlmCollator(6, 0, 1, (2, 3), 0)([item])["labels"].tolist() == [[-100] * 3]


def test_the_collator_refuses_another_tokenizer_and_asks_for_missing_tokens(outputs, tmp_path):
    with pytest.raises(InputError, match="bytes is not the tokenizer that made"):
        TlmCollator.for_output(outputs / "tlm", tokenizer="bytes")
    with pytest.raises(InputError, match="no manifest of the tlm flow"):
        TlmCollator.for_output(outputs / "corpus")
    job = make_job("tlm", tmp_path) | {"model_name": GPT2, "bos_token": "!", "eos_token": "#", "shard_size": "1MB"}
    run_inline("tlm", job, tmp_path / "out")
    with pytest.raises(InputError, match=r"has no pad token\. Name one of its tokens with pad_token="):
        TlmCollator.for_output(tmp_path / "out")
    assert TlmCollator.for_output(tmp_path / "out", pad_token="$", mask_token="%") == TlmCollator(
        50257, 3, 4, (0, 2, 50256)
    )


def test_what_cannot_be_loaded_is_explained(outputs, tmp_path):
    with pytest.raises(InputError, match=r"has no test\.idx, only corpus\.idx, valid\.idx"):
        CorpusWindows(outputs / "corpus", 8, "test")
    with pytest.raises(InputError, match="too few for a window of 1,000,000"):
        CorpusWindows(outputs / "corpus", 10**6)
    with pytest.raises(InputError, match="at least 1"):
        CorpusWindows(outputs / "corpus", 8, stride=0)
    with pytest.raises(InputError, match=r"nowhere/ has no train\.0\.idx"):
        TlmItems(tmp_path / "nowhere")
    job = {"input": write_lines(tmp_path / "a.txt", ["mill"]), "tokenizer": "bytes", "format": "jsonl"}
    run_inline("corpus", job, tmp_path / "jsonl")
    with pytest.raises(InputError, match="Write it with --format megatron"):
        CorpusWindows(tmp_path / "jsonl", 2)
    half = shutil.copytree(outputs / "tlm", tmp_path / "half")
    record = json.loads((half / "manifest.json").read_text())
    (half / "manifest.json").unlink()
    (half / "publishing.json").write_text(json.dumps(record | {"files": list(record["files"])}))
    with pytest.raises(InputError, match="publishing was interrupted"):
        TlmItems(half)


def test_without_torch_the_import_says_what_to_install():
    script = "import sys; sys.modules['torch'] = None; import shardmill.loaders"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr.splitlines()[-1].endswith("needs PyTorch. Install torch, or shardmill with its `torch` extra.")
