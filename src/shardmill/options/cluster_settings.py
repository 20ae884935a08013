"""The keyword arguments of a Dask cluster manager, held as JSON so that the option stays one flat value."""

import json
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

_WHOLE_NUMBER_OR_SWITCH = re.compile("0|[1-9][0-9]*|true|false")


def _as_json(value: object) -> object:
    return json.dumps(_typed(value), default=str) if isinstance(value, dict) else value


def _typed(value: object) -> object:
    """Our YAML reader leaves every value as text, which suits `walltime: 01:00:00` but not `cores: 16`."""
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    is_typed = isinstance(value, str) and _WHOLE_NUMBER_OR_SWITCH.fullmatch(value)
    return json.loads(str(value)) if is_typed else value


def _is_an_object(text: str) -> str:
    try:
        if not text or isinstance(json.loads(text), dict):
            return text
    except (ValueError, RecursionError):
        pass
    raise ValueError('expected a mapping, such as {"cores": 16, "memory": "32GB"}')


def settings_of(text: str) -> dict[str, Any]:
    settings: dict[str, Any] = json.loads(text or "{}")
    return settings


ClusterSettings = Annotated[str, BeforeValidator(_as_json), AfterValidator(_is_an_object)]
