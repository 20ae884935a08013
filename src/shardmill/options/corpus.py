"""The options of `corpus`."""

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import field_validator, model_validator

from shardmill.formats.documents import DOCUMENT_FORMATS
from shardmill.formats.tokens import TOKEN_FORMATS
from shardmill.options.chat import OF_TEMPLATES, ChatOptions
from shardmill.options.common import CommonOptions, WritesToFolder
from shardmill.options.declare import Location, Locations, NamedValues, Parts, Switch, declared, option, options_class
from shardmill.options.filters import FILTER_VERSION_HELP, FILTERS_GROUP, STEPS_HELP, Function, StepEntries
from shardmill.options.mixture import UNNAMED_SOURCE, MixtureOptions
from shardmill.readers.text import READERS
from shardmill.steps.text import TEXT_STEPS

if TYPE_CHECKING:
    from shardmill.formats.tokens.base import TokenFormat

_PACKING = "Packing"
_MEGATRON = "File names, and copying Megatron"
_DEFAULT_NGRAM = 13
_NEED_TOKENS = ("pack", "seq_len", "append_eod", "eod_token", "keep_empty", "legacy", "match", *OF_TEMPLATES)
# Any other option of the flow drops, moves or joins documents.
_GO_WITH_KEEP_EMPTY = {
    *("input", "sources", "input_format", "text_key", "on_error", "output", "prefix", "name", "keep_empty"),
    *("tokenizer", "add_special_tokens", "append_eod", "eod_token", "special_tokens", "legacy"),
    *declared(CommonOptions),
}


@options_class
class CorpusOptions(WritesToFolder, ChatOptions, MixtureOptions):
    """Turn documents or web pages into tokens for a language model, or into clean text."""

    flow: ClassVar[str] = "corpus"

    input: Locations = option(
        [],
        "Files, globs, folders or archives of JSONL, JSON, Parquet, Arrow, CSV, TSV, WARC, HTML, source code, or "
        "plain text with one document per line.",
    )
    output: Location = option("", "Folder for the training set.", required=True)
    tokenizer: Location = option(
        "",
        "A Hugging Face name, a folder, `bytes`, or a file: tokenizer.json, a SentencePiece .model, vocab.json, "
        "vocab.txt#cased, or a tiktoken file followed by the name of its splitting pattern, as in "
        "tokenizer.model#llama3. Without one, the documents are written as text.",
    )
    format: Annotated[str, Parts(TOKEN_FORMATS, also=("auto",))] = option(
        "auto", "Output format. `auto` is `megatron` for tokens, and `jsonl` for text, which can also be `parquet`."
    )
    input_format: Annotated[str, Parts(READERS, also=("auto",))] = option(
        "auto",
        "How to read files other than Parquet and Arrow. "
        "`auto` decides by the file extension, and then by the first line.",
    )
    document: Literal["auto", "line", "paragraph", "file"] = option(
        "auto",
        "What one document is in a text file. `auto` takes the whole file for source code and Markdown, the main text "
        "for a web page, and otherwise each line.",
    )
    extractor: Literal["accurate", "fast"] = option(
        "accurate", "What finds the main text of a web page: trafilatura (`accurate`) or Resiliparse (`fast`)."
    )
    text_key: str = option(
        "text",
        "The field or column that holds the text, as a string or a list of sentences. Write a nested field as `a.b`.",
    )
    source_keys: NamedValues = option(
        [], "With --sources, NAME=KEY sets the field to read in one source, in place of --text_key or --chat_key."
    )
    add_special_tokens: bool = option(True, "Add the tokenizer's own special tokens around each document.")
    append_eod: Switch = option(
        "auto",
        "End each document with exactly one end-of-document token. `auto` does so wherever a trainer joins documents: "
        "for `megatron`, `nanogpt` and `fairseq`, and with --pack.",
    )
    eod_token: str = option("", "The end-of-document token, in place of the tokenizer's own.")
    valid_fraction: float = option(
        0.0,
        "Fraction of the documents to hold out for validation, chosen by a hash of their text. "
        "nanoGPT needs a validation set, so for it 0 means 1%, or more in a small corpus.",
        ge=0,
        lt=1,
    )
    dedup: bool = option(False, "Drop exact duplicates, keeping the first copy of each document.")
    on_error: Literal["fail", "skip"] = option(
        "fail", "What to do with a malformed record: stop the run (`fail`), or drop and count it (`skip`)."
    )

    steps: Annotated[StepEntries, Parts(TEXT_STEPS, is_choice=False)] = option([], STEPS_HELP, group=FILTERS_GROUP)
    filter: Function = option(
        "",
        "Your own `module:function`. It is called with each document's text, and returns True to keep it, False to "
        "drop it, or a string to replace it. For fine-tuning records, it gets and may replace the list of messages.",
        group=FILTERS_GROUP,
    )
    filter_version: str = option("", FILTER_VERSION_HELP, group=FILTERS_GROUP)
    exclude: Locations = option(
        [],
        "Evaluation sets to decontaminate against. "
        "Drop each document that shares a word n-gram with any of their texts.",
        group=FILTERS_GROUP,
    )
    exclude_ngram: int = option(
        _DEFAULT_NGRAM,
        "Length in words of the n-grams for --exclude. A shorter evaluation text matches only if all of it occurs, "
        "and one of under four words only a document that equals it.",
        ge=1,
        le=1000,
        group=FILTERS_GROUP,
    )
    exclude_key: NamedValues = option(
        [],
        "The fields that hold the text in the --exclude files. PATH=KEY sets a field for one path of --exclude. "
        "The default is --text_key, or --chat_key in a file of conversations.",
        group=FILTERS_GROUP,
    )
    near_dedup: bool = option(
        False,
        "Drop near duplicates, found by MinHash. The first document of each cluster is kept.",
        group=FILTERS_GROUP,
    )

    pack: Literal["none", "concat", "whole"] = option(
        "none",
        "`concat` joins the documents and cuts them into sequences of exactly --seq_len tokens. "
        "`whole` packs whole documents into sequences of at most --seq_len tokens.",
        group=_PACKING,
    )
    seq_len: int = option(
        0,
        "Sequence length in tokens, for --pack. For --format infoxlm it is 512 by default.",
        ge=0,
        le=2**20,
        group=_PACKING,
    )

    @model_validator(mode="after")
    def _text_needs_no_tokenizer(self) -> Self:
        if self.tokenizer:
            return self
        if self.format_name not in DOCUMENT_FORMATS.names:
            raise ValueError(f"--format {self.format} needs --tokenizer. Text is written as jsonl or parquet")
        for name in _NEED_TOKENS:
            if name in self.changed_options:
                raise ValueError(f"--{name} needs --tokenizer")
        return self

    @model_validator(mode="after")
    def _conversations_are_consistent(self) -> Self:
        if not (self.chat_key or self.columns):
            return self
        if fault := self.unfit_for_conversations:
            raise ValueError(fault)
        if self.text_key != "text" or self.input_format == "text":
            flag = "--chat_key" if self.chat_key else "--columns"
            raise ValueError(
                f"{flag} reads fine-tuning records, so it cannot go with --text_key or --input_format text"
            )
        if self.columns and self.source_keys:
            raise ValueError("--columns holds for every source, so it cannot go with --source_keys")
        return self

    @property
    def unfit_for_conversations(self) -> str:
        """Why fine-tuning records cannot be written with these options, or nothing."""
        if self.tokenizer and not self.token_format.stores_labels:
            formats = _formats_that("stores_labels")
            return f"--format {self.format_name} cannot store labels, so fine-tuning records need {formats}"
        if self.pack != "none" and 0 < self.seq_len < 3:
            return "--seq_len must be at least 3 for conversations"
        return ""

    prefix: str = option(
        "",
        "Prefix for the name of every output file, including the manifest. "
        "Outputs with different prefixes can share a folder.",
        pattern=r"^[^/]*$",
        group=_MEGATRON,
    )
    name: str = option(
        "", "Base name of the training files. The default is `corpus`.", pattern=r"^[\w.-]*$", group=_MEGATRON
    )
    keep_empty: bool = option(
        False, "Keep an entry in the .idx file for each empty document, as Megatron-LM does.", group=_MEGATRON
    )
    legacy: Literal["none", "megatron", "neox"] = option(
        "none",
        "Tokenize as the script of Megatron-LM or GPT-NeoX does, including its bugs. With --keep_empty, also treat "
        "lists of sentences and empty texts as it does. `shardmill megatron` sets both.",
        group=_MEGATRON,
    )

    @model_validator(mode="after")
    def _names_suit_the_format(self) -> Self:
        if (self.prefix or self.name) and not self.token_format.allows_other_names:
            raise ValueError(
                f"the trainer of --format {self.format} expects fixed file names, so --prefix and --name cannot be used"
            )
        if self.name.startswith("valid"):
            raise ValueError("--name must not start with `valid`, which names the validation set")
        return self

    @model_validator(mode="after")
    def _empty_documents_have_a_place(self) -> Self:
        if not self.keep_empty:
            return self
        if not self.token_format.stores_documents:
            raise ValueError(f"--keep_empty needs --format {_formats_that('stores_documents')}")
        changed = [name for name in self.changed_options if name not in _GO_WITH_KEEP_EMPTY]
        if names := [
            name
            for name in changed
            if (name != "shuffle" or self.shuffles) and (name, self.format) != ("format", "megatron")
        ]:
            raise ValueError(f"--keep_empty keeps every document in its place, so it cannot go with --{names[0]}")
        return self

    @model_validator(mode="after")
    def _has_one_kind_of_input(self) -> Self:
        if not self.input and not self.sources:
            raise ValueError("--input is required, or --sources for several named inputs")
        if self.input and self.sources:
            raise ValueError("give --input or --sources, not both")
        return self

    @field_validator("text_key", "chat_key", mode="before")
    @classmethod
    def _is_one_key(cls, key: object) -> object:
        if isinstance(key, dict | list):
            raise ValueError("expected one field (to give each source its own, use `source_keys`)")
        return key

    @model_validator(mode="after")
    def _keys_fit_the_sources(self) -> Self:
        if self.source_keys and not self.sources:
            raise ValueError("--source_keys needs --sources")
        if not all(word.partition("=")[2] for word in self.source_keys):
            raise ValueError("--source_keys takes NAME=KEY, such as code=content")
        if len(self._key_by_source) < len(self.source_keys):
            raise ValueError("--source_keys takes one field per source")
        self.check_are_sources("source_keys", self._key_by_source)
        return self

    @model_validator(mode="after")
    def _packing_is_consistent(self) -> Self:
        changes_items = self.pack != "none" or self.append_eod is True or self.eod_token or not self.add_special_tokens
        # Asking the format imports NumPy, which the usual run would then wait for before it starts its server.
        if not (changes_items or self.seq_len or self.match):
            return self
        if self.token_format.block_length:
            if changes_items:
                raise ValueError(
                    f"--format {self.format} makes its own blocks and adds its own special tokens, so it cannot go "
                    "with --pack, --append_eod, --eod_token or --no-add_special_tokens"
                )
            if self.item_length < 3:
                raise ValueError("--seq_len must be at least 3: two special tokens and one token of text")
        elif self.match:
            raise ValueError(f"--match needs --format {_formats_that('block_length')}")
        elif self.pack == "none" and self.seq_len:
            raise ValueError("--seq_len has no effect without packing. Add --pack whole or concat, or pass --seq_len 0")
        elif self.pack != "none" and not self.seq_len:
            raise ValueError("--pack and --seq_len go together, as in --pack whole --seq_len 2048")
        return self

    @model_validator(mode="after")
    def _exclusion_has_files(self) -> Self:
        if not self.exclude and (self.exclude_key or self.exclude_ngram != _DEFAULT_NGRAM):
            raise ValueError("--exclude_ngram and --exclude_key need --exclude")
        for path, has_path, key in (word.rpartition("=") for word in self.exclude_key):
            if has_path and (path not in self.exclude or not key):
                raise ValueError("--exclude_key takes KEY or PATH=KEY, with PATH written exactly as in --exclude")
        return self

    @property
    def _key_by_source(self) -> dict[str, str]:
        return {name: key for name, _, key in (word.partition("=") for word in self.source_keys)}

    def key_of(self, source: str) -> str:
        """The field that holds a source's texts or conversations."""
        return self._key_by_source.get(source) or self.chat_key or self.text_key

    @property
    def excluded_by_key(self) -> dict[str, list[str]]:
        """For each field, the paths of --exclude in which it is read."""
        keys: dict[str, list[str]] = {}
        for path, _, key in (word.rpartition("=") for word in self.exclude_key):
            keys.setdefault(path, []).append(key)
        paths: dict[str, list[str]] = {}
        for path in self.exclude:
            for key in keys.get(path) or keys.get("") or [self.text_key]:
                paths.setdefault(key, []).append(path)
        return paths

    @property
    def token_format(self) -> "TokenFormat":
        return (TOKEN_FORMATS if self.tokenizer else DOCUMENT_FORMATS).load(self.format_name)()

    @property
    def format_name(self) -> str:
        return self.format if self.format != "auto" else "megatron" if self.tokenizer else "jsonl"

    @property
    def output_prefix(self) -> str:
        return super().output_prefix + self.prefix

    @property
    def mixes(self) -> bool:
        """With --keep_empty, the sources just follow one another."""
        return super().mixes and not self.keep_empty

    @property
    def needs_shuffling(self) -> bool:
        return (self.mixes or self.token_format.block_length > 0) and not self.copies_a_script

    @property
    def copies_a_script(self) -> bool:
        return self.legacy != "none"

    @property
    def appends_eod(self) -> bool:
        if self.append_eod != "auto":
            return self.append_eod
        is_joined = self.token_format.needs_separator or self.pack != "none"
        return not self.copies_a_script and (is_joined or bool(self.eod_token))

    @property
    def item_length(self) -> int:
        return self.seq_len or self.token_format.block_length

    @property
    def inputs_by_source(self) -> dict[str, list[str]]:
        return self.weighted_paths or {UNNAMED_SOURCE: self.input}

    @property
    def input_patterns(self) -> list[str]:
        return [pattern for patterns in (*self.inputs_by_source.values(), self.exclude) for pattern in patterns]


def _formats_that(feature: str) -> str:
    return " or ".join(name for name in TOKEN_FORMATS.names if getattr(TOKEN_FORMATS.load(name), feature))
