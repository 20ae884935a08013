"""How long to fuzz. SHARDMILL_FUZZ=50 runs fifty times the usual rounds; a failure's name holds its seed."""

import os

import pytest


def rounds(usual):
    return pytest.mark.parametrize("seed", range(usual * int(os.environ.get("SHARDMILL_FUZZ", "1"))))
