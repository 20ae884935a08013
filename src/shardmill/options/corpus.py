from typing import ClassVar, Literal

from shardmill.options.common import CommonOptions, WritesToFolder
from shardmill.options.declare import Location, Locations, option, options_class


@options_class
class CorpusOptions(WritesToFolder, CommonOptions):
    """Turn documents into tokens for Megatron, GPT-NeoX or fairseq."""

    flow: ClassVar[str] = "corpus"

    input: Locations = option(
        [], "JSONL, Parquet, or text with one document per line: files, globs or folders.", required=True
    )
    output: Location = option("", "Folder for the tokens.", required=True)
    tokenizer: Location = option(
        "",
        "A Hugging Face name, a folder, `bytes`, or a file: tokenizer.json, a SentencePiece .model, vocab.json, "
        "vocab.txt#cased, or tiktoken ranks with their pattern, as in tokenizer.model#llama3.",
        required=True,
    )
    format: Literal["megatron", "fairseq", "jsonl"] = option("megatron", "What to write. GPT-NeoX reads `megatron`.")
    input_format: Literal["auto", "jsonl", "text"] = option(
        "auto", "How to read files other than Parquet. `auto` goes by the name, and then by the first line."
    )
    text_key: str = option("text", "The field or column that holds the text.")
    add_special_tokens: bool = option(True, "Add the tokenizer's own special tokens round each document.")
    append_eod: bool = option(False, "End each document with the end-of-document token.")
    eod_token: str = option("", "The end-of-document token, in place of the tokenizer's EOS.")
    valid_fraction: float = option(
        0.0, "Share of the documents for valid.*, chosen by a hash of their text.", ge=0, lt=1
    )
    dedup: bool = option(False, "Drop each document whose text has occurred before, byte for byte.")
    on_error: Literal["fail", "skip"] = option("fail", "`skip` drops and counts a broken record.")

    @property
    def input_patterns(self) -> list[str]:
        return self.input
