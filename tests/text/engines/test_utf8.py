import subprocess
import sys

import pytest

from shardmill.ragged import Texts
from shardmill.text.engines.reference import encode_reference
from shardmill.text.frozen import freeze
from text.engines.conftest import encode


def test_the_roles_and_names_of_bytes():
    frozen = freeze("bytes")
    assert (frozen.eos_id, frozen.unk_id, frozen.pad_id, frozen.bos_id, frozen.mask_id) == (0, 0, 1, 2, 3)
    assert (frozen.vocab_size, frozen.prefix_ids, frozen.suffix_ids, frozen.cls_id) == (512, (), (), None)
    assert [frozen.token_id(token) for token in frozen.tokens()[:256]] == list(range(256))
    assert frozen.tokens()[256:] == [None] * 256
    names = ["\n", "<0x0a>", "A", "<0x41>", "é", "AB", ""]
    assert [frozen.token_id(name) for name in names] == [10, 10, 65, 65, None, None, None]


@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_ids_are_utf8_and_the_frozen_file_agrees(engine, awkward_texts):
    frozen, texts = (
        freeze("bytes").parsing(),
        Texts.from_strings([*awkward_texts, "<0x00>"]).take(slice(None, None, -3)),
    )
    ids, warnings = encode(frozen, texts, engine)
    assert (ids.values.dtype, warnings) == ("int32", [])
    assert ids.tolist() == [list(text.encode()) for text in texts.strings()]
    assert ids.tolist() == encode_reference(frozen, texts).tolist()
    assert encode(frozen, Texts.from_strings([]), engine)[0].tolist() == []


def test_as_text_the_special_bytes_take_unused_ids():
    frozen, texts = freeze("bytes"), Texts.from_strings(["\0a\3\4"])
    assert encode(frozen, texts, "auto")[0].tolist() == encode_reference(frozen, texts).tolist() == [[256, 97, 259, 4]]


def test_bytes_need_no_tokenizer_library(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDMILL_USER_CACHE", str(tmp_path))
    program = (
        "import sys; from shardmill.ragged import Texts; from shardmill.text import engines, frozen;"
        "tokenizer = frozen.freeze('bytes'); tokenizer.tokens();"
        "ids = engines.encode_ids(tokenizer, Texts.from_strings(['ab' * 99999]), 'auto').ids;"
        "print(len(ids.values), {'transformers', 'tokenizers', 'numba'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "199998 set()\n"
