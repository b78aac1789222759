"""Finding personal data. Each expression is bounded or possessive, so its time is linear in the text."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Iterator
from typing import Literal

Kind = Literal["email", "phone", "card", "iban", "us_ssn", "ip_address"]

_LETTER = r"A-Za-z\u00c0-\u052f"  # Latin, Greek and Cyrillic: scripts that put spaces between words
_LOCAL = rf"[{_LETTER}0-9._%+-]"
_CARD = r"[2-6](?:\d{12,18}|\d{3}(?:(?:[ .-]\d{4}){3}(?:[ .-]\d{3})?|[ .-]\d{6}[ .-]\d{4,5}))"
_OCTETS = r"\d{1,3}(?:\.\d{1,3}){3}"
# Where a checksum decides, the expression looks ahead, so that a failed candidate hides no overlapping one.
_CANDIDATES: dict[Kind, str] = {
    "email": rf"(?<!{_LOCAL})(?=({_LOCAL}++(?:'{_LOCAL}++)?@(?:[{_LETTER}0-9-]{{1,63}}\.){{1,8}}[{_LETTER}]{{2,24}}))",
    "phone": r"(?<![\d+])(\+[1-9](?:[ .()-]{0,2}\d){7,14}"
    r"|(?:1[ .-])?(?:\([2-9]\d\d\) ?|[2-9]\d\d[ .-])\d{3}[ .-]\d{4})(?!\d)",
    "card": rf"(?<!\d)(?<!\d\.)(?=({_CARD})(?!\d))",
    "iban": r"(?<![A-Za-z0-9])(?=([A-Za-z]{2}\d\d(?:[ -]?[A-Za-z0-9]{4}){2,7}(?:[ -]?[A-Za-z0-9]{1,3})?)"
    r"(?![A-Za-z0-9]))",
    "us_ssn": r"(?<!\d)(?<!\d-)((?!000|666|9)\d{3}([ -])(?!00)\d\d\2(?!0000)\d{4})(?!-?\d)",
    "ip_address": rf"(?<!\d)(?<!\d\.)({_OCTETS}(?!\.?\d)"
    rf"|(?<!\w)[0-9A-Fa-f]{{1,4}}:(?:[0-9A-Fa-f]{{0,4}}:){{1,6}}(?:{_OCTETS}|[0-9A-Fa-f]{{1,4}})(?!\w))",
}


def candidates(kind: Kind, text: str) -> Iterator[tuple[int, int]]:
    """Spans of the text. One that failed its checksum is empty, which lets the caller watch the clock."""
    for match in re.finditer(_CANDIDATES[kind], text, re.ASCII):
        yield match.start(1), match.start(1) + _length(kind, match[1])


def _length(kind: Kind, found: str) -> int:
    if kind in ("card", "iban"):  # the last groups may belong to what follows, such as a security code
        ends = [len(found), *(at for at in range(len(found) - 1, 12, -1) if not found[at].isalnum())]
        valid = _luhn if kind == "card" else _mod_97
        return next((end for end in ends if valid(re.sub("[ .-]", "", found[:end]))), 0)
    if kind == "ip_address":
        try:
            address = ipaddress.ip_address(found)
        except ValueError:
            return 0
        return len(found) if address.is_global and not address.is_reserved else 0
    return len(found)


def _luhn(digits: str) -> bool:
    total = sum(sum(divmod(int(digit) * (1 + place % 2), 10)) for place, digit in enumerate(reversed(digits)))
    return len(digits) >= 13 and total % 10 == 0


def _mod_97(code: str) -> bool:
    if not 15 <= len(code) <= 34 or not (code.isupper() or code.islower()):
        return False
    return int("".join(str(int(character, 36)) for character in code[4:] + code[:4])) % 97 == 1
