"""Tells why a model would refuse an image."""

import base64
import struct

from seamline import Image
from seamline_anthropic._profiles import Profile

_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def objection(image: Image, profile: Profile) -> str | None:
    if profile.info.images is False:
        return "this model takes no images"
    if image.media_type not in _TYPES:
        return "it is not PNG, JPEG, GIF or WebP"
    if (limit := profile.max_image_bytes) and len(image.data) > limit:
        return f"it is {len(image.data):,} bytes in base64, and the limit is {limit:,}"
    if (limit := profile.max_image_side) and (side := _longest_side(image)) > limit:
        return f"one side is {side:,} pixels, and the limit is {limit:,}"
    return None


def _longest_side(image: Image) -> int:
    """0 where the header does not tell."""
    try:
        if image.media_type == "image/jpeg":
            data, at = base64.b64decode(image.data), 2
            for _ in range(1000):
                marker, length = struct.unpack_from(">xBH", data, at)
                if marker in _JPEG_FRAMES:
                    return int(max(struct.unpack_from(">HH", data, at + 5)))
                at += 2 + length
        head = base64.b64decode(image.data[:40])
        if head[12:16] == b"IHDR":
            return int(max(struct.unpack_from(">II", head, 16)))
        if head.startswith(b"GIF8"):
            return int(max(struct.unpack_from("<HH", head, 6)))
    except (ValueError, struct.error):
        pass
    return 0
