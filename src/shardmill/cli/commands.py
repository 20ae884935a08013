"""The commands other than the flows. Each module has a `main` that takes its arguments."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shardmill.options.flags import Parser

COMMANDS = {
    "serve": "Serve the flows in Prefect's UI, and run jobs on a schedule.",
    "verify": "Check that an output's files match its manifest and are well formed.",
    "inspect": "Print an output's summary, or one item and where it came from.",
    "clean": "Delete an output's cached intermediate results to free disk space.",
}
# Each runs a flow. The module NAME_flags turns the other tool's flags into that flow's options.
OLD_COMMANDS = {
    "megatron": "Replace Megatron-LM's or GPT-NeoX's preprocess_data.py: same flags, same files.",
    "fairseq": "Replace fairseq-preprocess: same flags, same files.",
}
# A module named `inspect` could shadow the standard library's.
MODULES = {name: name for name in COMMANDS} | {"inspect": "inspect_data"}


def output_parser(command: str, further_paths: str = "") -> "Parser":
    from shardmill.options.flags import Parser

    parser = Parser(prog=f"shardmill {command}", description=COMMANDS[command])
    parser.add_argument(
        "path", metavar="DIR", help=f"An output folder, or the prefix of an output's files.{further_paths}"
    )
    return parser
