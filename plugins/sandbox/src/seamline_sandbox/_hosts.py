"""Which hosts and ports a list allows."""

import ipaddress
import re
from dataclasses import dataclass
from typing import Self

_ENTRY = re.compile(r"(?:((?:\*\.)?[a-z0-9_-]+(?:\.[a-z0-9_-]+)*)\.?|\[([0-9a-f:.]+)\])(?::([0-9]{1,5}))?")


@dataclass(frozen=True)
class Host:
    """A name, `*.NAME` or an address. Without a port it stands for 80 and 443."""

    name: str
    port: int | None

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _ENTRY.fullmatch(text.lower()) if len(text) <= 260 else None
        if not match or not 0 < int(match[3] or 80) < 65536:
            raise ValueError(f"{text!r:.80} is not a host. Write example.org, *.example.org or example.org:8443")
        name = match[1] or str(ipaddress.IPv6Address(match[2]))
        return cls(name, int(match[3]) if match[3] else None)

    @property
    def wild(self) -> bool:
        return self.name.startswith("*.")

    def covers(self, name: str, port: int) -> bool:
        named = name.endswith(self.name[1:]) if self.wild else name == self.name
        return named and port in ((self.port,) if self.port else (80, 443))
