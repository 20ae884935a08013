"""The shortest script that turns a folder of JSONL into a file of tokens with gigatoken, on one core."""

import sys
from pathlib import Path

import awkward
import gigatoken


def main(tokenizer_file: str, source: str, output: str) -> None:
    load = gigatoken.Tokenizer if tokenizer_file.endswith(".json") else gigatoken.Tokenizer.from_sentencepiece
    tokenizer = load(tokenizer_file)
    dtype = "uint16" if tokenizer.vocab_size < 65_500 else "int32"
    with open(f"{output}/tokens.bin", "wb") as stream:
        for path in sorted(Path(source).iterdir()):
            ids = tokenizer.encode_files(gigatoken.JsonlFileSource([path]), parallel=False)
            awkward.flatten(ids).to_numpy().astype(dtype).tofile(stream)


if __name__ == "__main__":
    main(*sys.argv[1:])
