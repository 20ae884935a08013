"""`shardmill verify`: check an output. If it is not intact, name each faulty file and exit with status 1."""

from collections.abc import Sequence

from rich.filesize import decimal

from shardmill.api.outputs import verify
from shardmill.cli.commands import output_parser
from shardmill.errors import printable


def main(arguments: Sequence[str]) -> None:
    path = output_parser("verify").parse_args(arguments).path
    verified = verify(path)
    size = decimal(sum(verified.sizes.values()))
    print(printable(f"{verified.output} is intact: {len(verified.sizes):,} files, {size}."))
