"""InfoXLM's recipe: encode a line at a time, a tensor an item, all in memory. Prints its seconds, without start-up."""

import sys
import time

import numpy as np
import torch
from transformers import AutoTokenizer


def main(model: str, source: str, target: str, output: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained(model)
    bos, eos = tokenizer.cls_token_id, tokenizer.sep_token_id
    began = time.perf_counter()
    sides = []
    for path in (source, target):
        with open(path, encoding="utf-8", newline="\n") as lines:
            sides.append([tokenizer.encode(line.strip())[:-1][:254] for line in lines])
    items = [
        torch.tensor([bos, *a, eos, *b, eos], dtype=torch.int32)
        for order in (sides, sides[::-1])
        for a, b in zip(*order, strict=True)
    ]
    with open(output, "wb") as stream:
        for item in items:
            stream.write(np.asarray(item.numpy(), np.uint32).tobytes())
    print(time.perf_counter() - began)


if __name__ == "__main__":
    main(*sys.argv[1:])
