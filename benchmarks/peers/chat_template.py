"""Tokenizes conversations with transformers, one at a time. Prints the CPU-seconds, without start-up."""

import json
import sys
import time
from pathlib import Path

from transformers import AutoTokenizer


def main(model: str, source: str) -> None:
    tokenizer, began = AutoTokenizer.from_pretrained(model), time.process_time()
    for line in Path(source).read_bytes().splitlines():
        tokenizer.apply_chat_template(json.loads(line)["messages"])
    print(time.process_time() - began)


if __name__ == "__main__":
    main(*sys.argv[1:])
