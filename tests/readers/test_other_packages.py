"""A reader that another package adds, with one file and one entry point."""

import os

from helpers.support import command, items_of, listed_lines, summary_of

READER = '''
from shardmill.authoring import BrokenRecord, RecordReader


class Chapters(RecordReader):
    """A book, with one `title: text` per chapter."""

    suffixes = ("book",)

    def records(self, source):
        with source.stream() as stream:
            for number, line in enumerate(stream, 1):
                title, colon, text = line.decode().strip().partition(": ")
                yield number, {"title": title, "text": text} if colon else BrokenRecord("untitled", "it has no title.")
'''


def test_it_is_listed_and_reads_its_files(tmp_path):
    (tmp_path / "books.py").write_text(READER)
    (info := tmp_path / "books-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: books\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[shardmill.text_readers]\nbook = books:Chapters\n")
    (tmp_path / "a.book").write_text("One: Wind.\nStray\nTwo: Water.\n")
    settings = {"cwd": tmp_path, "env": {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.getenv("PYTHONPATH", "")])}}

    shown = " ".join(command("corpus", "--help", **settings).stdout.split())
    assert "|arrow|book" in shown
    assert "A book, with one `title: text` per chapter." in shown

    job = ["--input", "a.book", "--output", "out", "--tokenizer", "bytes", "--no-append_eod", "--on_error", "skip"]
    summary = summary_of("corpus", *job, "--runner", "inline", **settings)
    assert summary["counts"] == {"read": 3, "kept": 2, "dropped": {"untitled": 1}}
    assert [bytes(ids) for ids in items_of(tmp_path / "out/corpus")] == [b"Wind.", b"Water."]
    assert listed_lines(tmp_path / "out/dropped_untitled.tsv") == [2]
