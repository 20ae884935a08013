"""Source code and prose, of which each file is one document."""

from shardmill.readers.text.base import Fields, decoded
from shardmill.readers.text.extracting import Extracting, Settings
from shardmill.storage.inputs.sources import Source
from shardmill.storage.inputs.trees import is_whole_file


class WholeFile(Extracting):
    """Source code, Markdown and the like. Each file is a document, with its `path`."""

    def recognises(self, source: Source) -> bool:
        if self.keys.document == "auto":
            return source.file.is_in_tree or is_whole_file(source.name)
        return self.keys.document == "file"

    def document(self, record: bytes, settings: Settings) -> Fields:
        self.check_size(record, "file")
        return {"text": decoded(record).replace("\r\n", "\n"), "path": settings.path}
