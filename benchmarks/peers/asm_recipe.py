"""The original recipe: BPE with immediates split in a Python callback. Prints its seconds, without start-up.

The tests use it as their oracle.
"""

import sys
import time
from pathlib import Path

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

UNKNOWN = "@@UNK@@"


class Immediates:
    def pre_tokenize(self, text):
        text.split(self.characters)

    def characters(self, _, piece):
        text = str(piece)
        if text.startswith("0x") or text.isdigit():
            return [piece[at : at + 1] for at in range(len(text))]
        return [piece]


def callback():
    return pre_tokenizers.Sequence([pre_tokenizers.Whitespace(), pre_tokenizers.PreTokenizer.custom(Immediates())])


def main(source: Path, output: Path, vocab_size: int = 30_000) -> None:
    splits = [path for name in ("train", "valid", "test") if (path := source / f"{name}.asm").exists()]
    tokenizer = Tokenizer(models.BPE(unk_token=UNKNOWN))
    tokenizer.pre_tokenizer = callback()
    trainer = trainers.BpeTrainer(vocab_size=vocab_size, special_tokens=[UNKNOWN], show_progress=False)
    tokenizer.train([str(path) for path in splits if path.stem != "test"], trainer)
    output.mkdir(parents=True, exist_ok=True)
    for path in splits:
        with path.open(encoding="utf-8", newline="\n") as lines, (output / path.name).open("wb") as stream:
            stream.writelines(f"{' '.join(tokenizer.encode(line).tokens)}\n".encode() for line in lines)
    # A callback cannot be saved.
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(output / "asm_tokens.json"))


if __name__ == "__main__":
    began = time.perf_counter()
    main(*map(Path, sys.argv[1:]))
    print(time.perf_counter() - began)
