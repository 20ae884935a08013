"""`shardmill verify`: exit 1, naming each file, unless an output is whole."""

from collections.abc import Sequence

from rich.filesize import decimal

from shardmill.cli.commands import output_parser
from shardmill.errors import RunError, printable
from shardmill.outputs.locating import find_output, no_output
from shardmill.outputs.verification import verify
from shardmill.storage.retries import with_retries


def main(arguments: Sequence[str]) -> None:
    path = output_parser("verify").parse_args(arguments).path
    output = with_retries(lambda: find_output(path))
    if not output:
        raise no_output(path)
    faults, sizes = verify(output)
    if faults:
        raise RunError("\n  ".join([f"{output.name} is not fit to train on:", *faults]))
    print(printable(f"{output.name} is whole: {len(sizes):,} files, {decimal(sum(sizes.values()))}."))
