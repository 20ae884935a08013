"""The translation layout, as its trainers see it."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest
import sentencepiece

import shardmill
from helpers.support import TOOLS, data_files, sentences, write_lines
from shardmill import InputError
from shardmill.formats.indexed import IndexedFile

T5 = "google-t5/t5-small"
PAIRS = list(zip(sentences(300, 0), sentences(300, 1), strict=True))


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    import datasets

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)


def run(pairs=PAIRS, **options):
    write_lines(Path("in.tsv"), list(map("\t".join, pairs)))
    usual = {"languages": ["qq", "zz"], "layout": "translation", "output": "out", "runner": "inline"}
    return shardmill.run("tlm", input_pairs="in.tsv", **usual | options)


def written(name, folder="out"):
    return list(
        zip(*(Path(folder, f"{name}.{side}").read_text().split("\n")[:-1] for side in ("qq", "zz")), strict=True)
    )


def test_text_is_whole_and_near_duplicates_share_a_set():
    pairs = [*PAIRS, *((f"{a.upper()}!", f"7 {b}") for a, b in PAIRS), ("long " * 999 + "\x01", "a\rb")]
    run(pairs, format="text", valid_fraction=0.2)
    train, valid = written("train"), written("valid")
    assert sorted(train + valid) == sorted([*pairs[:-1], (pairs[-1][0], "a b")])
    assert 80 < len(valid) < 160
    assert all(((a, b) in valid) == ((f"{a.upper()}!", f"7 {b}") in valid) for a, b in PAIRS)
    assert shardmill.inspect("out", item=2, set="train.zz")["record"] == {"text": train[2][1]}
    shardmill.verify("out")


def test_a_trained_vocabulary_sees_only_clean_training_pairs():
    pairs = [*PAIRS, *[("жжжж " * 300, "жжжж")] * 50]
    options = {"train_tokenizer": 330, "valid_fraction": 0.1, "steps": "length", "shuffle": False}
    run(pairs, **options)
    run(pairs, **options, format="text", output="text")
    model = sentencepiece.SentencePieceProcessor("out/sentencepiece.model")
    assert (len(model), model.piece_to_id("ж")) == (330, model.unk_id())
    for name in "train", "valid":
        for side, texts in zip(("qq", "zz"), zip(*written(name, "text"), strict=True), strict=True):
            file = IndexedFile(f"out/{name}.qq-zz.{side}")
            assert [file[n].tolist() for n in range(len(file))] == model.encode(list(texts), add_eos=True)
    symbols = [line.split(" ")[0] for line in Path("out/dict.qq.txt").read_text().split("\n")[:-1]]
    assert symbols == [model.id_to_piece(n) for n in range(4, 330)]
    run(pairs, **options, output="other", shard_size="3kB", runner="process", workers=2)
    assert data_files(Path("other")) == data_files(Path("out"))
    with pytest.raises(InputError, match=r"too many for these pairs\. The most is \d+"):
        run(train_tokenizer=32000)


def test_a_sample_may_have_a_smaller_vocabulary():
    assert run(train_tokenizer=32000, sample=50)["details"]["tokenizer"]["vocabulary"] < 1000


def test_the_languages_name_the_columns():
    Path("in.csv").write_text("zz,id,qq\nb,1,a\n")
    options = {"languages": ["qq", "zz"], "layout": "translation", "format": "text", "runner": "inline"}
    summary = shardmill.run("tlm", input_pairs="in.csv", output="out", **options)
    assert written("train") == [("a", "b")]
    assert summary["warnings"][0].startswith("The side `qq` was not checked")


def mbart():
    """A tiny tokenizer with mBART's language tokens."""
    from transformers import MBartTokenizer

    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *sorted(set("".join(map("".join, PAIRS))) - {" "})]
    MBartTokenizer(vocab=[(piece, -1.0) for piece in pieces]).save_pretrained("mbart")
    return "mbart"


def nllb():
    from transformers import NllbTokenizer

    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *sorted(set("".join(map("".join, PAIRS))) - {" "})]
    NllbTokenizer(vocab={piece: n for n, piece in enumerate(pieces)}, merges=[]).save_pretrained("nllb")
    return "nllb"


@pytest.mark.parametrize(
    ("model", "codes"),
    [
        (lambda: T5, {}),
        (mbart, {"src_lang": "fi_FI", "tgt_lang": "et_EE"}),
        (nllb, {"src_lang": "fin_Latn", "tgt_lang": "est_Latn"}),
    ],
)
def test_parquet_equals_the_tokenizer_of_transformers(model, codes):
    from datasets import load_dataset
    from transformers import AutoTokenizer

    pairs = [(" ".join(a.split()[:2]), " ".join(b.split()[:3])) for a, b in PAIRS[:40]]
    run(pairs, format="parquet", model_name=(name := model()), languages=["fi", "et"], shuffle=False)
    tokenizer, rows = AutoTokenizer.from_pretrained(name, **codes), load_dataset("out", split="train")
    expected = tokenizer([a for a, _ in pairs], text_target=[b for _, b in pairs])
    assert rows.to_dict() == {"input_ids": expected["input_ids"], "labels": expected["labels"]}
    assert all(
        tokenizer.convert_tokens_to_ids(code) in [*rows[0]["input_ids"], *rows[0]["labels"]] for code in codes.values()
    )
    assert shardmill.inspect("out", item=3)["labels"] == expected["labels"][3]
    shardmill.verify("out")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"languages": []}, "two different --languages"),
        ({"max_pos": 50}, "A cut pair is no translation"),
        ({"format": "parquet"}, "needs your model's own tokenizer"),
        ({"model_name": T5}, "Pass --train_tokenizer"),
        ({"layout": "tlm", "valid_fraction": 0.1}, "needs --layout translation"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        run(**options)


@pytest.mark.outside
def test_fairseq_trains_with_the_printed_command():
    command = run(train_tokenizer=330, valid_fraction=0.1)["train_command"]
    tiny = "--arch transformer_tiny --max-update 3 --cpu --num-workers 0 --no-save --log-format json"
    path = f"{TOOLS / 'fairseq/bin'}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        shlex.split(f"{command} {tiny}"), env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "[zz] dictionary: 330 types" in done.stdout + done.stderr
    assert '"valid_num_updates": "3"' in done.stdout + done.stderr


@pytest.mark.outside
def test_seq2seq_trainer_trains_with_the_printed_call():
    import transformers
    from datasets import load_dataset

    sizes = {"d_model": 8, "d_ff": 8, "d_kv": 4, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0}
    names = {
        "Seq2SeqTrainer": transformers.Seq2SeqTrainer,
        "DataCollatorForSeq2Seq": transformers.DataCollatorForSeq2Seq,
        "load_dataset": load_dataset,
        "tokenizer": transformers.AutoTokenizer.from_pretrained(T5),
        "model": transformers.T5ForConditionalGeneration(transformers.T5Config(**sizes)),
        "args": transformers.Seq2SeqTrainingArguments(
            "model", max_steps=3, use_cpu=True, report_to=[], save_strategy="no"
        ),
    }
    result = eval(run(format="parquet", model_name=T5)["train_command"], names).train()
    assert result.global_step == 3
    assert 8 < result.training_loss < 14
