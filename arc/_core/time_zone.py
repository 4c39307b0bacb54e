"""The user's time zone, in a form that can travel to a worker or into a sandbox."""

import os
import time
from datetime import datetime, timedelta, timezone, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import BaseModel, Field

ZONE_FOLDER = "/usr/share/zoneinfo"  # where commands look a name up


class TimeZone(BaseModel, frozen=True):
    """A zone's IANA name, if it has one, and the offset that serves where that is not known."""

    name: str = ""
    offset: int = Field(default=0, gt=-86_400, lt=86_400)  # seconds east of UTC

    @classmethod
    def local(cls) -> "TimeZone":
        """This process's. Not by tzlocal, which raises on a TZ such as "JST-9"."""
        given = os.environ.get("TZ", "/etc/localtime").removeprefix(":")
        name = os.path.realpath(given).partition("/zoneinfo/")[2] if given[:1] == "/" else given
        if rules := _rules(name):
            return cls(name=name, offset=_seconds_east(datetime.now(rules)))
        return cls(offset=time.localtime().tm_gmtoff)

    @property
    def today(self) -> str:
        """For a prompt. It has no time of day, so that siblings' prompts stay the same."""
        now = self._now()
        offset = timezone(timedelta(seconds=_seconds_east(now))).tzname(None)
        zone = (
            f"{self.name} ({offset})" if self.name.removeprefix("Etc/") not in ("", "UTC") else ""
        )
        return f"Today is {now:%A %Y-%m-%d} in the user's time zone, {zone or offset}."

    @property
    def date(self) -> str:
        return f"{self._now():%Y-%m-%d}"

    @property
    def variable(self) -> str:
        """The value of TZ for a command on this machine."""
        is_known = _rules(self.name) and Path(ZONE_FOLDER, self.name).is_file()
        return self.name if is_known else self.fixed_variable

    @property
    def fixed_variable(self) -> str:
        """A value of TZ that needs no zone database. POSIX counts the offset westwards."""
        offset = f"{self._now():%z}"[:5]
        return f"<{offset}>{'-' if offset[0] == '+' else '+'}{offset[1:3]}:{offset[3:]}"

    def _now(self) -> datetime:
        return datetime.now(_rules(self.name) or timezone(timedelta(seconds=self.offset)))


def _rules(name: str) -> tzinfo | None:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return None


def _seconds_east(moment: datetime) -> int:
    return round((moment.utcoffset() or timedelta()).total_seconds())
