"""The commands other than the flows. Each module has a `main` that takes its arguments."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shardmill.options.flags import Parser

COMMANDS = {
    "serve": "Serve the flows in Prefect's UI, and run jobs on a schedule.",
    "verify": "Check an output against its manifest, and its structure.",
    "inspect": "Print an output's summary, or one item and where it came from.",
    "clean": "Free an output's cache.",
}
# Each runs a flow. The module NAME_flags turns the other tool's flags into that flow's options.
OLD_COMMANDS = {
    "megatron": "Take the flags of Megatron-LM's or GPT-NeoX's preprocess_data.py, and write its files.",
    "fairseq": "Take the flags of fairseq-preprocess, and write its files.",
}
# No module is named after a standard one.
MODULES = {name: name for name in COMMANDS} | {"inspect": "inspect_data"}


def output_parser(command: str, further_paths: str = "") -> "Parser":
    from shardmill.options.flags import Parser

    parser = Parser(prog=f"shardmill {command}", description=COMMANDS[command])
    parser.add_argument(
        "path", metavar="DIR", help=f"An output folder, or the prefix of an output's files.{further_paths}"
    )
    return parser
