"""datatrove's four heuristic filters on a JSON list of texts, or its FineWeb recipe on a folder of WARC files.

The recipe leaves out the language filter, whose model must be downloaded, and MinHash. The last line that it prints
has the CPU-seconds without start-up, and any verdicts.
"""

import json
import sys
import time
from pathlib import Path

from datatrove.data import Document
from datatrove.pipeline.extractors import Trafilatura
from datatrove.pipeline.filters import (
    C4QualityFilter,
    FineWebQualityFilter,
    GopherQualityFilter,
    GopherRepetitionFilter,
)
from datatrove.pipeline.formatters import PIIFormatter
from datatrove.pipeline.readers import WarcReader

FILTERS = [
    GopherRepetitionFilter(),
    GopherQualityFilter(),
    C4QualityFilter(filter_no_terminal_punct=False),
    FineWebQualityFilter(),
]


def verdict(text: str) -> int:
    """The number of the filter that drops it, or 4."""
    document = Document(text, "")
    return next((number for number, each in enumerate(FILTERS) if each.filter(document) is not True), len(FILTERS))


def main(source: str) -> None:
    extractor, masks, verdicts = Trafilatura(favour_precision=True), PIIFormatter(), []
    verdict("This loads spaCy. " * 50), extractor.extract("<html><body><p>And this trafilatura.</p></body></html>")
    began = time.process_time()
    if source.endswith(".json"):
        verdicts = list(map(verdict, json.loads(Path(source).read_text())))
    else:
        for page in WarcReader(source).run():
            if (text := extractor.extract(page.text)) and verdict(text) == len(FILTERS):
                masks.format(text)
    print(json.dumps([time.process_time() - began, verdicts]))


if __name__ == "__main__":
    main(*sys.argv[1:])
