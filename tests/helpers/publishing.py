"""A publish that is interrupted after every file has been staged."""

from contextlib import contextmanager

import pytest

from shardmill.storage.publishing import publish


@contextmanager
def failing_to_commit(suffix):
    """The file whose name ends with `suffix` cannot be moved into the output."""
    real = publish.assemble

    def fail():
        raise OSError(5, "Input/output error")

    def assemble(parts, staging, target, removable):
        commit = real(parts, staging, target, removable)
        return fail if target.endswith(suffix) else commit

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(publish, "assemble", assemble)
        yield
