"""What `shardmill megatron` and `shardmill fairseq` share: parsing another tool's flags, and ours beside them."""

import argparse
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from shardmill.errors import InputError
from shardmill.options.common import CommonOptions
from shardmill.options.declare import Option, declared
from shardmill.options.flags import Parser, add_flag

_OUR_FLAGS = ("runner", "dask_address", "engine", "shard_size", "cache_dir", "encoding", "strict", "overwrite")
OURS_IN_HELP = (
    f"These flags of shardmill's flows work here too: {', '.join(f'--{name}' for name in (*_OUR_FLAGS, 'json'))}."
)


class OldParser(Parser):
    """Takes an unambiguous abbreviation of a flag, as the tools do."""

    def __init__(self, command: str, description: str) -> None:
        super().__init__(prog=f"shardmill {command}", description=description, epilog=OURS_IN_HELP)
        self.allow_abbrev = True

    def ignore(self, switches: str = "", valued: str = "", lists: str = "") -> None:
        """Flags that cannot change the output, separated by spaces."""
        for flag in switches.split():
            self.add_argument(flag, action="store_true", help=argparse.SUPPRESS)
        for flag in valued.split():
            self.add_argument(flag, help=argparse.SUPPRESS)
        for flag in lists.split():
            self.add_argument(flag, nargs="+", help=argparse.SUPPRESS)

    def refuse(self, advice_by_flag: Mapping[str, str]) -> None:
        """Flags that would change the output, and are not supported."""
        for flag, advice in advice_by_flag.items():
            self.add_argument(flag, action=_Refuse, nargs="*", const=advice, help=argparse.SUPPRESS)


class _Refuse(argparse.Action):
    def __call__(self, *_: Any, **__: Any) -> None:
        unsupported(self.option_strings[0], self.const)


def unsupported(what: str, advice: str) -> NoReturn:
    raise InputError(f"{what} would change the output, and shardmill does not support it. {advice}")


def require_mmap(dataset_impl: str) -> None:
    if dataset_impl != "mmap":
        unsupported(f"--dataset-impl {dataset_impl}", "Use mmap, here and in training.")


def split_off_ours(arguments: Sequence[str], further: Sequence[Option] = ()) -> tuple[dict[str, Any], list[str]]:
    """Our flags, which are never abbreviated, and the rest. `--json KEY` is Megatron's, short for --json-keys."""
    parser = Parser(prog="shardmill", add_help=False, argument_default=argparse.SUPPRESS)
    for option in (*(declared(CommonOptions)[name] for name in _OUR_FLAGS), *further):
        add_flag(parser, option)
    parser.add_argument("--json", nargs="*")
    namespace, rest = parser.parse_known_args(arguments)
    ours = vars(namespace)
    if ours.get("json"):
        rest += ["--json", *ours.pop("json")]
    elif "json" in ours:
        ours["json"] = True
    return ours, list(map(_with_hyphens, rest))


def _with_hyphens(word: str) -> str:
    """The flows' messages advise flags such as --append_eod, so that spelling must work too."""
    flag, equals, value = word.partition("=")
    return flag.replace("_", "-") + equals + value if word.startswith("--") else word
