"""The step `pii`."""

import ipaddress
import re

from shardmill.ragged import Texts
from shardmill.readers.text.base import TextBatch
from shardmill.steps.base import Rewrite, step

_EMAIL = re.compile(r"(?<![\w.%+-])[\w.%+'-]{1,64}@(?:[^\W_][\w-]{0,62}\.){1,8}[^\W\d_]{2,24}")
_IPV4 = re.compile(r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?!\w|\.\d)", re.ASCII)
_IPV6 = re.compile(r"(?<![\w:])[23][\da-f]{3}(?::[\da-f]{0,4}){2,7}(?![\w:])", re.ASCII | re.IGNORECASE)
# These start with one fixed character, and so pass over a text without an address many times faster.
_MAY_HOLD_IPV4, _MAY_HOLD_IPV6 = re.compile(r"\.\d{1,3}\.\d"), re.compile(r":[\da-fA-F]{0,4}:")


@step(version=1)
class Pii(Rewrite[TextBatch]):
    """Replaces e-mail addresses and public IP addresses with ones that are reserved for examples. It drops nothing."""

    def rewrite(self, batch: TextBatch) -> TextBatch:
        return batch.with_texts(Texts.from_strings(map(_masked, batch.strings)))


def _masked(text: str) -> str:
    if "@" in text:
        text = _EMAIL.sub("email@example.com", text)
    if _MAY_HOLD_IPV4.search(text):
        text = _IPV4.sub(_unless_private, text)
    return _IPV6.sub(_unless_private, text) if _MAY_HOLD_IPV6.search(text) else text


def _unless_private(found: re.Match[str]) -> str:
    try:
        address = ipaddress.ip_address(found[0])
    except ValueError:
        return found[0]
    return found[0] if not address.is_global else "192.0.2.1" if address.version == 4 else "2001:db8::1"
