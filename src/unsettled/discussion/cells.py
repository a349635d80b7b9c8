"""Cell types that the task files and the log share."""

from typing import Any

import msgspec
from pydantic import BeforeValidator


def _from_json(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    try:
        return msgspec.json.decode(cell)
    except (msgspec.DecodeError, RecursionError):
        raise ValueError('expected a JSON list, such as ["Roy", "Ito"]') from None


JsonCell = BeforeValidator(_from_json)  # a CSV holds a list as JSON text
