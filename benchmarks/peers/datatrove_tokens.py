"""datatrove's tokenizer on a folder of JSONL, with two tasks and two workers, and without its shuffle."""

import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens.tokenizer import DocumentTokenizer


def main(tokenizer_file: str, source: str, output: str) -> None:
    tokenize = DocumentTokenizer(f"{output}/tokens", tokenizer_file, eos_token="<|endoftext|>", shuffle_documents=False)
    LocalPipelineExecutor([JsonlReader(source), tokenize], tasks=2, workers=2, logging_dir=f"{output}/logs").run()


if __name__ == "__main__":
    main(*sys.argv[1:])
