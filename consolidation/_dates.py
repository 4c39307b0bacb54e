"""Dates in what is remembered: relative ones made absolute, and times in the future distrusted."""

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta, tzinfo

from arc._core.records import Episode, LongTermMemory, Task, now
from arc._core.repository import Repository

_CLOCK_SKEW = timedelta(minutes=5)
_TICK = timedelta(microseconds=1)
_NEIGHBOURS = 500

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = ("January", "February", "March", "April", "May", "June", "July", "August", "September",
          "October", "November", "December")  # fmt: skip
_COUNTS = {"a": 1, "one": 1, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "seven": 7,
           "eight": 8, "nine": 9, "ten": 10}  # fmt: skip
_DAYS = {"the day before yesterday": -2, "yesterday": -1, "last night": -1, "today": 0,
         "tonight": 0, "this morning": 0, "this afternoon": 0, "this evening": 0, "tomorrow": 1,
         "the day after tomorrow": 2}  # fmt: skip
_CHINESE_DAYS = {"昨天": -1, "昨日": -1, "今天": 0, "明天": 1}
_SHIFTS = {"last": -1, "this": 0, "next": 1}
_RELATIVE = re.compile(
    r"`[^`]*`|\"[^\"]*\"|“[^”]*”"  # code and quotations stay as they are
    rf"|(?P<chinese>(?<![如至])(?:{'|'.join(_CHINESE_DAYS)}))"
    rf"|(?<![\w./=$'-])(?P<phrase>(?P<day>{'|'.join(_DAYS)})"
    rf"|(?<!\bthe )(?P<shift>last|this|next) (?P<unit>week|month|quarter|year|{'|'.join(WEEKDAYS)})"
    rf"|(?P<count>\d{{1,3}}|{'|'.join(_COUNTS)}) (?P<units>day|week|month|year)s? ago)"
    r"(?P<possessive>['\u2019]s)?(?![\w(/=-]|\.\w|['\u2019]s| \([^)]*\d{4})",
    re.IGNORECASE,
)
_SENTENCE_BREAK = re.compile(r"((?<=[.!?])\s+|\n|。)")
_STANDING_RULE = re.compile(r"\b(?:always|every|whenever|usually|by default|defaults? to)\b", re.I)
_NEEDS_NO_PREPOSITION = re.compile(
    r"\b(?:since|until|till|from|for|by|of|to|before|after|than|on|in|as|during|through|between)"
    r" $",
    re.IGNORECASE,
)
_TITLE_GOES_ON = re.compile(r" was \w+ by\b| (?!I\b)[A-Z][a-z]+ [A-Z]")


def time_zone_of(task: Task | None) -> tzinfo:
    """Ingested episodes have no task, and so count as UTC."""
    return (task and task.time_zone and task.time_zone._now().tzinfo) or UTC


def resolve_dates(text: str, said_at: datetime, zone: tzinfo) -> str:
    """The text with "yesterday" and the like replaced by the dates that they then meant.

    A standing rule, such as "always load yesterday's file", means no one date, and stays.
    """

    def resolved(match: re.Match[str]) -> str:
        try:
            return _replacement(match, said_at.astimezone(zone).date())
        except (OverflowError, ValueError):  # outside the calendar
            return match[0]

    parts = _SENTENCE_BREAK.split(text)
    return "".join(p if _STANDING_RULE.search(p) else _RELATIVE.sub(resolved, p) for p in parts)


def _replacement(match: re.Match[str], today: date) -> str:
    if word := match["chinese"]:
        day = today + timedelta(days=_CHINESE_DAYS[word])
        return f"{day.year}年{day.month}月{day.day}日"
    if not (phrase := match["phrase"]):
        return match[0]
    before, after = match.string[: match.start()], match.string[match.end() :]
    is_capital, is_first = phrase[0].isupper(), not re.search(r"\w[\s,]*$", before)
    if is_capital and (not is_first or _TITLE_GOES_ON.match(after)):
        return match[0]  # a name, such as "USA Today"
    preposition, period = _period(match, today)
    if match["possessive"]:
        return f"{match[0]} ({period})"
    is_subject = is_first and after.startswith((" is ", " was ", " will "))
    if not (is_subject or _NEEDS_NO_PREPOSITION.search(before)):
        period = f"{preposition} {period}"
    return period[0].upper() + period[1:] if is_capital else period


def _period(match: re.Match[str], today: date) -> tuple[str, str]:
    """The preposition that the period takes, and its name."""
    if match["day"]:
        unit, shift = "day", _DAYS[match["day"].lower()]
    elif count := match["count"]:
        unit, shift = match["units"].lower(), -(_COUNTS.get(count.lower()) or int(count))
    else:
        unit, shift = match["unit"].lower(), _SHIFTS[match["shift"].lower()]
    if unit.title() in WEEKDAYS:
        ahead = WEEKDAYS.index(unit.title()) - today.weekday()
        unit, shift = "day", shift * ((shift * ahead) % 7 or 7) if shift else ahead
    if unit == "day":
        return "on", str(today + timedelta(days=shift))
    if unit == "week":
        return "in", f"the week of {today + timedelta(days=7 * shift - today.weekday())}"
    months = {"month": 1, "quarter": 3, "year": 12}[unit]
    year, month = divmod(12 * today.year + today.month - 1 + shift * months, 12)
    within = {"month": f"{MONTHS[month]} ", "quarter": f"Q{month // 3 + 1} ", "year": ""}[unit]
    return "in", f"{within}{year}"


def last_said(memory: LongTermMemory) -> datetime:
    """When it was last said, for ordering. A time in the future comes before all others."""
    is_credible = memory.updated_at <= now() + _CLOCK_SKEW
    return memory.updated_at if is_credible else datetime.min.replace(tzinfo=UTC)


async def with_credible_times(repository: Repository, episodes: Sequence[Episode]) -> list[Episode]:
    """The episodes, with none dated in the future.

    All that is known of a wrongly dated one is its place in the store. It is put just after the
    episodes stored before it, so that it outranks those and no others.
    """
    present, table = now(), repository.episodes
    wrong = [episode.id for episode in episodes if episode.created_at > present + _CLOCK_SKEW]
    times = {}
    if wrong:
        store, scope = repository.store, repository.scope
        rows = await store.find(scope, table.kind, limit=len(wrong) + _NEIGHBOURS, reverse=True)
        revisions = {row.id: row.revision for row in rows}
        dated = [e for e in await table.read_all(rows) if e.created_at <= present]
        fallback = min((episode.created_at for episode in dated), default=present) - 2 * _TICK
        for row in await store.get(scope, table.kind, wrong):
            earlier = (e.created_at for e in dated if revisions[e.id] < row.revision)
            times[row.id] = max(earlier, default=fallback) + _TICK
    return [
        e.model_copy(update={"created_at": times.get(e.id, present)})
        if e.created_at > present
        else e
        for e in episodes
    ]
