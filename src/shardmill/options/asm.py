from typing import ClassVar, Self

from pydantic import model_validator

from shardmill.options.common import CommonOptions, WritesToFolder
from shardmill.options.declare import Location, option, options_class

_SUFFIX = r"\w[\w.+-]*"
_BY_PREFIX = "Input files by prefix, instead of --input"


@options_class
class AsmOptions(WritesToFolder, CommonOptions):
    """Train a BPE tokenizer on assembly, and write a data folder for fairseq-train."""

    flow: ClassVar[str] = "asm"

    input: Location = option(
        "", "Folder that holds the source files train.asm, valid.asm and test.asm, and their .eqn targets.", short="i"
    )
    output: Location = option("", "Folder for the tokenizer, the dictionaries and the data.", required=True, short="o")
    tokenizer: Location = option(
        "",
        "An existing asm_tokens.json to reuse, or `none` if the text is already tokenized. "
        "By default a new tokenizer is trained.",
    )
    vocab_size: int = option(30_000, "Maximum vocabulary size of the trained tokenizer.", ge=1, le=10**7)
    source_lang: str = option(
        "asm", "Suffix of the source files. With --only_source it may be empty.", short="s", pattern=f"^({_SUFFIX})?$"
    )
    target_lang: str = option("eqn", "Suffix of the target files.", short="t", pattern=f"^{_SUFFIX}$")
    thresholdsrc: int = option(0, "Map source words that occur fewer than this many times to <unk>.")
    thresholdtgt: int = option(0, "Map target words that occur fewer than this many times to <unk>.")
    nwordssrc: int = option(
        -1,
        "Maximum size of the source dictionary before padding, including its four special symbols. -1 means no limit.",
    )
    nwordstgt: int = option(-1, "Like --nwordssrc, for the target dictionary.")
    srcdict: Location = option("", "Use this source dictionary instead of building one.")
    tgtdict: Location = option("", "Use this target dictionary instead of building one.")
    joined_dictionary: bool = option(
        False, "Build one dictionary for both source and target, using --thresholdsrc and --nwordssrc."
    )
    only_source: bool = option(False, "Write the source side only.")
    padding_factor: int = option(8, "Pad each dictionary's size to a multiple of this.", le=2**20)
    dict_only: bool = option(False, "Write the dictionaries, but no .bin or .idx files.")
    keep_earlier: bool = option(
        False, "Add to an existing output folder: keep the files from earlier runs that this run does not rewrite."
    )

    trainpref: Location = option("", "Path of the training files, without the language suffix.", group=_BY_PREFIX)
    validpref: Location = option(
        "",
        "Like --trainpref, for validation. Several comma-separated prefixes become the sets valid, valid1 and so on.",
        group=_BY_PREFIX,
    )
    testpref: Location = option("", "Like --validpref, for the test sets.", group=_BY_PREFIX)

    @model_validator(mode="after")
    def _has_the_input_that_it_needs(self) -> Self:
        if not self.input and not self.prefixes:
            raise ValueError("--input is required, or else --trainpref, --validpref or --testpref")
        if self.input and self.prefixes:
            raise ValueError("give --input, or --trainpref, --validpref and --testpref, but not both")
        if not all(self.prefixes.values()):
            raise ValueError("--validpref or --testpref has an empty path in its comma-separated list")
        if self.prefixes and not self.trainpref:
            if not self.tokenizer:
                raise ValueError("without --trainpref there is nothing to train a tokenizer on, so give --tokenizer")
            if self.needs_training_text or not (self.only_source or self.target_lang in self.given_dictionaries):
                raise ValueError("without --trainpref, give each side's dictionary as --srcdict and --tgtdict")
        return self

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.source_lang == self.target_lang and not self.only_source:
            raise ValueError("--source_lang and --target_lang must differ, unless --only_source is given")
        if not self.source_lang and (self.joined_dictionary or not self.only_source):
            raise ValueError(
                "an empty --source_lang needs --only_source, and cannot be combined with --joined_dictionary"
            )
        if self.joined_dictionary and self.srcdict and self.tgtdict:
            raise ValueError("--joined_dictionary takes --srcdict or --tgtdict, not both")
        return self

    @property
    def prefixes(self) -> dict[str, str]:
        """The path prefix of each split: train, valid, valid1 and so on."""
        prefixes = {"train": self.trainpref} if self.trainpref else {}
        for split, listed in ("valid", self.validpref), ("test", self.testpref):
            prefixes |= {f"{split}{number or ''}": each for number, each in enumerate(listed.split(",")) if listed}
        return prefixes

    @property
    def given_dictionaries(self) -> dict[str, str]:
        """The paths given as --srcdict and --tgtdict, keyed by language suffix."""
        shared = (self.srcdict or self.tgtdict) if self.joined_dictionary else ""
        given = {} if self.only_source else {self.target_lang: shared or self.tgtdict}
        given[self.source_lang] = shared or self.srcdict
        return {suffix: name for suffix, name in given.items() if name}

    @property
    def needs_training_text(self) -> bool:
        """Whether the source's tokenizer or dictionary is still to be made."""
        return not self.tokenizer or self.source_lang not in self.given_dictionaries

    @property
    def input_patterns(self) -> list[str]:
        # With --keep_earlier a dictionary may lie in the output, so it is left to the plan.
        return [name for name in (self.srcdict, self.tgtdict) if name and not self.keep_earlier]
