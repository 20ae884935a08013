"""The user's own cache, for what outlives any one output."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def user_cache(name: str) -> Path:
    folder = Path(os.environ.get("SHARDMILL_USER_CACHE") or user_cache_path("shardmill")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder
