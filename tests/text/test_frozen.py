import dataclasses
import json
import pickle
import subprocess
import sys
from pathlib import Path

import fsspec
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from shardmill.errors import InputError, RunError
from shardmill.text.frozen import freeze

VOCAB = {"[UNK]": 0, "[CLS]": 1, "[SEP]": 2, "red": 3, "fox": 4, "##es": 6}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDMILL_USER_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "tokenizers"


def save(folder, vocab=VOCAB, wrap=True):
    tokenizer = Tokenizer(models.WordPiece(vocab, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    if wrap:
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    tokenizer.enable_truncation(3)
    tokenizer.enable_padding(length=20)
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    return str(folder / "tokenizer.json")


def test_a_hub_name_has_the_roles_and_tokens_of_its_model():
    frozen = freeze("FacebookAI/xlm-roberta-base")
    assert (frozen.cls_id, frozen.pad_id, frozen.sep_id, frozen.unk_id) == (0, 1, 2, 3)
    assert (frozen.bos_id, frozen.eos_id, frozen.mask_id, frozen.vocab_size) == (0, 2, 250001, 250002)
    assert (frozen.prefix_ids, frozen.suffix_ids) == ((0,), (2,))
    assert frozen.tokens()[:4] == ["<s>", "<pad>", "</s>", "<unk>"]
    assert (frozen.token_id("<mask>"), frozen.token_id("no such token")) == (250001, None)
    assert pickle.loads(pickle.dumps(frozen)) == frozen


def test_a_bare_file_gives_what_can_be_known_and_neither_pads_nor_truncates(cache, tmp_path):
    frozen = freeze(save(tmp_path))
    assert (frozen.unk_id, frozen.cls_id, frozen.sep_id, frozen.mask_id) == (0, 1, 2, None)
    assert frozen.vocab_size == 7
    assert frozen.tokens()[4:] == ["fox", None, "##es"]
    assert frozen.load().encode("red red foxes").ids == [1, 3, 3, 4, 6, 2]

    unwrapped = freeze(save(tmp_path, wrap=False))
    assert (unwrapped.cls_id, unwrapped.sep_id, unwrapped.prefix_ids) == (None, None, ())
    assert unwrapped.fingerprint() != frozen.fingerprint()


def test_a_warm_call_imports_no_tokenizer_library_and_starts_no_process():
    freeze("FacebookAI/xlm-roberta-base").tokens()
    program = (
        "import subprocess, sys; import shardmill.text.engines; from shardmill.text.frozen import freeze;"
        "subprocess.run = None; freeze('FacebookAI/xlm-roberta-base').tokens();"
        "print({'transformers', 'tokenizers', 'huggingface_hub', 'numba'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_a_folder_is_resolved_quietly_and_again_after_an_edit(cache, tmp_path, capfd):
    folder = tmp_path / "model"
    save(folder, {"[UNK]": 0, "[CLS]": 1, "[SEP]": 2, "red": 3, "fox": 4})
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "fox"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    first = freeze(str(folder), parses_special=True)
    assert (first.eos_id, first.load().encode("redfox").ids) == (4, [1, 3, 4, 2])

    (folder / "tokenizer_config.json").write_text(json.dumps(config | {"split_special_tokens": True}))
    second = freeze(str(folder), parses_special=True)
    assert second.load().encode("redfox").ids == [1, 0, 2]
    assert second.fingerprint() != first.fingerprint()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("pattern", ["*.json", "*.record", "*.tokens.tables/*.npy"])
@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data.replace(b"fox", b"box").replace(b"7", b"8")])
def test_a_damaged_cache_file_is_rebuilt(cache, tmp_path, pattern, damage):
    name = save(tmp_path)
    frozen = freeze(name)
    (path,) = cache.glob(pattern)
    intact = path.read_bytes()
    path.write_bytes(damage(intact))
    assert freeze(name) == frozen
    assert frozen.tokens()[4] == "fox"
    assert path.read_bytes() == intact


def test_loading_repairs_a_damaged_copy_but_never_swaps_the_tokenizer(cache, tmp_path):
    frozen = freeze(save(tmp_path), parses_special=True)
    Path(frozen.url).write_text("{}")
    assert frozen.spec()["model"]["vocab"] == VOCAB

    Path(frozen.url).unlink()
    save(tmp_path, VOCAB | {"hen": 5})
    with pytest.raises(RunError, match="missing or damaged"):
        frozen.load()


def test_urls_serve_as_source_and_for_a_worker_with_an_empty_cache(cache, tmp_path, monkeypatch):
    store = fsspec.filesystem("memory")
    store.pipe("/frozen-test/source.json", Path(save(tmp_path)).read_bytes())
    frozen = freeze("memory://frozen-test/source.json")
    store.pipe("/frozen-test/copy.json", Path(frozen.url).read_bytes())
    store.rm("/frozen-test/source.json")
    monkeypatch.setenv("SHARDMILL_USER_CACHE", str(tmp_path / "worker"))
    assert dataclasses.replace(frozen, url="memory://frozen-test/copy.json").token_id("fox") == 4


def test_bad_names_and_files_are_explained(cache, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="no such file or folder"):
        freeze(str(tmp_path / "absent.json"))
    (tmp_path / "bad.json").write_text('{"model": 3')
    with pytest.raises(InputError, match=r"bad\.json: not a tokenizer\.json"):
        freeze(str(tmp_path / "bad.json"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(InputError, match="Hub cannot be reached"):
        freeze("nobody/nothing")


@pytest.mark.parametrize(
    ("file", "config", "message"),
    [
        ("config.json", {"model_type": "bert"}, "no vocabulary"),
        ("tokenizer_config.json", {"tokenizer_class": "ByT5Tokenizer"}, "not a fast tokenizer"),
        ("tokenizer_config.json", {"auto_map": {"AutoTokenizer": ["mine.Mine", None]}}, "remote code"),
    ],
)
def test_unusable_folders_are_explained(cache, tmp_path, file, config, message):
    (tmp_path / file).write_text(json.dumps(config))
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match=message):
        freeze(str(tmp_path))
    assert not (tmp_path / "ran").exists()
