"""HTML, of which the main text is the document. The result depends on the page alone, and on no time-out."""

import logging
import re
import warnings

import numpy as np

from shardmill.errors import require
from shardmill.readers.text.base import SKIP, BrokenRecord, Fields, Opened
from shardmill.readers.text.extracting import NO_MAIN_TEXT, Extracting, Settings
from shardmill.storage.cache import Cache
from shardmill.storage.inputs.sources import Source
from shardmill.storage.inputs.trees import PAGE_SUFFIXES, RECORD_SUFFIXES
from shardmill.storage.inputs.unpacking import suffix_of

# Parsing takes time with the square of the depth.
MOST_DEPTH = 5000
# Below 255 levels, trafilatura's parser loses the rest of the page in silence.
_DEEPEST_FOR_LXML = 240
_DATA_SUFFIXES = (*RECORD_SUFFIXES, "json", "csv", "tsv")
_OPENING = re.compile(rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<(!doctype\s+html|html[\s>])", re.IGNORECASE)
# The first two characters of the tags that need not be closed, such as <br>, <p> and <li>.
_UNCLOSED = np.frombuffer(b"brhriminmeliopp>p patdthtrdddtwbcociusstrear", np.uint16)


class Html(Extracting):
    """A web page. Its main text is the document, with its `path`. Needs the `clean` extra."""

    # The page declares its own encoding.
    is_binary = True
    most_bytes = 20 << 20

    def recognises(self, source: Source) -> bool:
        suffix = suffix_of(source.name)
        # Under the name of a data file, a page is what a failed download has left.
        is_page = suffix in PAGE_SUFFIXES or (suffix not in _DATA_SUFFIXES and bool(_OPENING.match(source.head())))
        return is_page and self.keys.document == "auto"

    def open(self, source: Source, cache: Cache) -> Opened:
        require("clean", f"{source.name} holds web pages.", "resiliparse", "trafilatura", "fastwarc")
        return Opened(source, self)

    def document(self, record: bytes, settings: Settings) -> Fields | str:
        text = self.main_text(record, None, settings.extractor)
        return {"text": text, "path": settings.path} if text else NO_MAIN_TEXT

    def main_text(self, page: bytes, charset: str | None, extractor: str) -> str:
        from resiliparse.parse.encoding import bytes_to_str

        self.check_size(page, "page")
        if (depth := _depth(page)) > MOST_DEPTH:
            raise BrokenRecord("too_large", f"the page is nested over {MOST_DEPTH:,} levels deep. {SKIP}")
        html = bytes_to_str(page, charset or _own_encoding(page))
        if extractor == "fast" or depth > _DEEPEST_FOR_LXML:
            from resiliparse.extract.html2text import extract_plain_text

            return str(extract_plain_text(html, main_content=True, alt_texts=False, list_bullets=False)).strip()
        # It imports urllib3's SOCKS support, which warns that it is incomplete.
        with warnings.catch_warnings(action="ignore"):
            from trafilatura import extract

        # It logs each page that has no text, which we count.
        logging.getLogger("trafilatura").setLevel(logging.CRITICAL)
        try:
            return extract(html, fast=True, include_comments=False, deduplicate=False) or ""
        except RecursionError:
            raise BrokenRecord("too_large", f"the page is nested too deeply. {SKIP}") from None


def _own_encoding(page: bytes) -> str:
    """The library guesses from the two ends of a page, which are often only ASCII scripts."""
    from resiliparse.parse.encoding import detect_encoding

    try:
        page.decode()
    except UnicodeDecodeError:
        return detect_encoding(page, max_len=len(page), from_html_meta=True) or "utf-8"
    return "utf-8"


def _depth(page: bytes) -> int:
    """An estimate that needs no parser."""
    view = np.frombuffer(page, np.uint8)
    tags = np.flatnonzero(view[:-3] == ord("<"))
    closes = view[tags + 1] == ord("/")
    first, second = (view[tags + closes + at] | 0x20 for at in (1, 2))
    counts = (first - np.uint8(ord("a")) < 26) & ~np.isin(first + (second.astype(np.uint16) << 8), _UNCLOSED)
    return int(np.cumsum(np.where(closes, -1, 1)[counts]).max(initial=0))
