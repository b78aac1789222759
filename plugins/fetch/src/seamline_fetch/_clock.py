"""The time in a named zone."""

from datetime import UTC, datetime
from difflib import get_close_matches
from zoneinfo import ZoneInfo, available_timezones

_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def now(name: str | None) -> str:
    place = zone(name) if name else None
    moment = datetime.now(UTC).astimezone(place)
    label = place.key if place else moment.tzname()
    return f"{moment.isoformat(timespec='seconds')} ({_DAYS[moment.weekday()]}, {label})"


def zone(name: str) -> ZoneInfo:
    known = {key.lower(): key for key in available_timezones()}
    wanted = name[:100].lower().replace(" ", "_")
    if wanted in known:
        return ZoneInfo(known[wanted])
    near = [key for key in sorted(known) if key.endswith(f"/{wanted}")] or get_close_matches(wanted, known, 1)
    example = known[near[0]] if near else "Europe/Paris or UTC"
    raise ValueError(f"There is no time zone {name[:100]!r}. Give an IANA name, such as {example}")
