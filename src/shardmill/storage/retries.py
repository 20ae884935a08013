"""What is tried again, and after how long."""

import time
from collections.abc import Callable
from typing import TypeVar

from shardmill.errors import ShardmillError

Result = TypeVar("Result")

# Seconds before each further try of a step that failed for a reason other than its input.
RETRY_DELAYS = (0.5, 1.0, 4.0)


def with_retries(action: Callable[[], Result]) -> Result:
    for delay in RETRY_DELAYS:
        try:
            return action()
        except ShardmillError:
            raise
        except Exception:
            time.sleep(delay)
    return action()
