"""JSON on the wire: a fast parser and encoder, with fallbacks for the text that they refuse."""

import json
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json

from seamline_http._failures import BadReply


def load_json(data: bytes) -> Any:
    """Parse what a server sent, allowing lone surrogates, raw control characters and bad UTF-8. Raises BadReply."""
    try:
        return from_json(data)
    except ValueError:
        try:
            return json.loads(data.decode("utf-8-sig", "replace"), strict=False)
        except (ValueError, RecursionError):
            raise BadReply("something that is not JSON", data) from None


def dump_json(value: Any) -> bytes:
    """Compact UTF-8 JSON. Lone surrogates, which services refuse even when escaped, become U+FFFD."""
    try:
        return to_json(value)
    except PydanticSerializationError:
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def as_object(value: Any) -> dict[str, Any]:
    """The value, or an empty object if it is anything else. A server's JSON may hold anything in any place."""
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
