import pyarrow.parquet
import pytest

import shardmill
from helpers.conversations import SMOL, write_chats


@pytest.fixture(scope="session")
def smol():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(SMOL)


@pytest.fixture
def job(tmp_path):
    """Runs `corpus` on conversations, or on the given `input`. `job.rows()` then reads the Parquet files."""

    def run(chats=None, output="out", **options):
        given = {"tokenizer": SMOL, "chat_key": "messages", "format": "parquet", "runner": "inline"} | options
        if chats is not None:
            given["input"] = write_chats(tmp_path / "in.jsonl", chats)
        return shardmill.run("corpus", output=tmp_path / output, **given)

    run.rows = lambda folder="out/train": pyarrow.parquet.read_table(tmp_path / folder).to_pylist()
    return run
