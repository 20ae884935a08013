import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public corpora and expected results, which is not part of the project."""
    folder = os.environ.get("SHARDMILL_TEST_DATA")
    if folder:
        return Path(folder).resolve()
    if os.environ.get("CI"):
        pytest.fail("SHARDMILL_TEST_DATA must be set in CI")
    pytest.skip("set SHARDMILL_TEST_DATA to run the tests on public data")
