"""`shardmill clean`: free an output's cache, and say how much that was."""

from collections.abc import Sequence

from rich.filesize import decimal

from shardmill.cli.commands import output_parser
from shardmill.errors import printable
from shardmill.outputs.cleaning import clean, moved_cache
from shardmill.outputs.locating import find_output, find_owner, find_user, no_output, plain_errors
from shardmill.storage.retries import with_retries


def main(arguments: Sequence[str]) -> None:
    parser = output_parser("clean")
    parser.add_argument(
        "--unused",
        action="store_true",
        help="Delete only the cached results that a rerun of the current output would not use.",
    )
    parser.add_argument(
        "--cache_dir",
        "--cache-dir",
        default="",
        metavar="PATH",
        help="The cache folder to clean. Needed only if the output was deleted or the cache was moved. "
        "Default: every cache folder that this output's runs have used.",
    )
    flags = parser.parse_args(arguments)
    with plain_errors(flags.path):
        output = with_retries(
            lambda: find_output(flags.path) or find_user(flags.path, flags.cache_dir) or find_owner(flags.path)
        )
        if not output:
            raise no_output(flags.path)
        cleaned = clean(output, flags.unused, flags.cache_dir)
    noun = "file" if cleaned.freed_files == 1 else "files"
    print(f"Freed {decimal(cleaned.freed_bytes)} in {cleaned.freed_files:,} {noun}.")
    for folder in cleaned.missing:
        print(printable(moved_cache(folder)))
    if cleaned.kept_bytes:
        print(f"Kept {decimal(cleaned.kept_bytes)} that this output uses.")
    if cleaned.shared_bytes:
        print(printable(f"Kept {decimal(cleaned.shared_bytes)} that other outputs use: {', '.join(cleaned.sharers)}."))
