"""What is tried again, and after how long."""

import time
from collections.abc import Callable
from typing import TypeVar

from shardmill.errors import is_outage

Result = TypeVar("Result")

# Seconds before each further try of a step that failed in an outage.
RETRY_DELAYS = (0.5, 1.0, 4.0)


def with_retries(action: Callable[[], Result]) -> Result:
    for delay in RETRY_DELAYS:
        try:
            return action()
        except Exception as error:
            if not is_outage(error) or _is_local_refusal(error):
                raise
            time.sleep(delay)
    return action()


def _is_local_refusal(error: Exception) -> bool:
    """A store's refusal names no file, and may pass once its credentials are renewed."""
    return isinstance(error, PermissionError) and error.filename is not None
