"""Reading cron lines, durations, moments and time zones as people write them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from seamline import ConfigError, suggest

LONGEST = timedelta(days=3660)
MAX_CRON_CHARS = 500
_UNITS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}
_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_CRON_FORM = (
    "It takes five fields: minute (0-59), hour (0-23), day-of-month (1-31), month (1-12) and day-of-week "
    "(0-7 or SUN-SAT). '0 9 * * MON-FRI' is 09:00 on weekdays."
)


def system_clock() -> datetime:
    return datetime.now(UTC)


def read_zone(name: str | None) -> str:
    """An IANA name. The default is the machine's zone, or UTC if that has no name."""
    if name is None:
        from tzlocal import get_localzone_name

        try:
            return ZoneInfo(get_localzone_name() or "UTC").key
        except (LookupError, ValueError, OSError):
            return "UTC"
    try:
        return ZoneInfo(name).key
    except (LookupError, ValueError, OSError):
        # People often give a city alone, which is too short to be near its zone's whole name.
        zones = sorted(available_timezones())
        by_city = {zone.rpartition("/")[2].lower(): zone for zone in zones}
        remedy = f"Give an IANA name, such as Europe/Paris or UTC. {suggest(by_city.get(name.lower(), name), zones)}"
        raise ConfigError(f"There is no time zone {name!r:.80}. {remedy}") from None


def read_cron(text: str) -> str:
    if len(text) > MAX_CRON_CHARS:
        raise ConfigError(f"A cron line has at most {MAX_CRON_CHARS} characters. {_CRON_FORM}")
    fields = _ALIASES.get(text.strip().lower(), text).split()
    if len(fields) != 5:
        raise ConfigError(f"The cron line {text!r:.80} has {len(fields)} field(s). {_CRON_FORM}")
    try:
        CronSim(line := " ".join(fields), system_clock()).explain()
    except (CronSimError, ValueError) as error:
        raise ConfigError(f"The cron line {text!r:.80} is wrong: {str(error).lower()}. {_CRON_FORM}") from None
    return line


def cron_times(line: str, zone: str, after: datetime) -> Iterator[datetime]:
    """In UTC and rising, also when `after` lies in an hour that the zone repeats."""
    for local in CronSim(line, after.astimezone(ZoneInfo(zone))):
        if (moment := local.astimezone(UTC)) > after:
            yield (after := moment)


def cron_text(line: str) -> str:
    return CronSim(line, system_clock()).explain()


def read_seconds(given: str | float | timedelta) -> int:
    seconds = given.total_seconds() if isinstance(given, timedelta) else given
    if isinstance(seconds, str):
        text = seconds.lower()
        valid = len(text) < 50 and re.fullmatch(r" *([0-9]+ *[wdhms] *)+", text)
        seconds = sum(int(n) * _UNITS[unit] for n, unit in re.findall(r"([0-9]+) *(\w)", text)) if valid else 0
    if not 1 <= seconds <= LONGEST.total_seconds() or seconds % 1:
        raise ConfigError(
            f"{given!r:.80} is not a duration from one second to ten years. Write it as 90s, 15m, 1h30m, 2d or 1w."
        )
    return int(seconds)


def duration_text(seconds: int) -> str:
    text = ""
    for unit in "dhms":
        count, seconds = divmod(seconds, _UNITS[unit])
        text += f"{count}{unit}" if count else ""
    return text


def read_moment(given: str | datetime, zone: str, now: datetime) -> datetime:
    """In UTC. Of a local time that comes twice it is the first, and one that never comes is refused."""
    if isinstance(given, str) and given.startswith("+"):
        return now + timedelta(seconds=read_seconds(given[1:]))
    try:
        written = datetime.fromisoformat(given.strip()) if isinstance(given, str) else given
        moment = (written if written.tzinfo else written.replace(tzinfo=ZoneInfo(zone))).astimezone(UTC)
    except (ValueError, OverflowError):
        forms = "2031-01-31T09:00, 2031-01-31T09:00+01:00, or +2h for two hours from now"
        raise ConfigError(f"{given!r:.80} is not a date and time. Write it as {forms}.") from None
    if not now <= moment <= now + LONGEST:
        problem = "has passed" if moment < now else "is over ten years away"
        raise ConfigError(f"{written.isoformat()} {problem}: it is now {moment_text(now, zone)}. Give another time.")
    if not written.tzinfo and moment.astimezone(ZoneInfo(zone)).replace(tzinfo=None) != written:
        raise ConfigError(f"{written.isoformat()} does not exist in {zone}: the clocks skip it. Give another time.")
    return moment.replace(microsecond=0)


def moment_text(moment: datetime, zone: str) -> str:
    local = moment.astimezone(ZoneInfo(zone))
    return local.strftime("%a %Y-%m-%d %H:%M:%S %Z" if local.second else "%a %Y-%m-%d %H:%M %Z")
