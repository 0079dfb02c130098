"""This module reads and writes counts, sizes, times and rates. A bad one raises ValueError."""

import math
import re

MIB = 1024**2
_SIZE_PREFIXES = ("", "K", "M", "G", "T", "P")
_LARGEST_COUNT = 10**9


def parse_count(value: object, least: int = 1, most: int = _LARGEST_COUNT) -> int:
    text = str(value).strip()
    if not re.fullmatch(r"-?[0-9]{1,18}", text) or not least <= int(text) <= most:
        raise ValueError(f"{value!r} is not a whole number from {least:,} to {most:,}")
    return int(text)


def parse_size(value: object) -> int:
    """Return bytes. Prefixes are binary. A bare number is refused: schedulers disagree on it."""
    match = re.fullmatch(
        r"(\d{1,18}(?:\.\d+)?) *(?:([KMGTP])(?:I?B)?|B)", str(value).strip().upper()
    )
    if not match or not float(match[1]):
        raise ValueError(f"{value!r} is not a size. Write a number and a unit, such as 500M or 4G")
    return math.ceil(float(match[1]) * (1 << 10 * _SIZE_PREFIXES.index(match[2] or "")))


def parse_time(value: object) -> float:
    """Return seconds. Slurm reads 1:30 as minutes and LSF as hours, so that form is refused."""
    import pytimeparse2

    text = str(value).strip()
    if re.fullmatch(r"\d+:\d+", text):
        raise ValueError(f"{value!r} could mean hours or minutes. Write {text}:00 or 0:{text}")
    text = re.sub(r"^(\d+)-(?=\d+:\d+:\d+$)", r"\1d ", text)  # Slurm's days-hours:minutes:seconds
    seconds = pytimeparse2.parse(text) if re.fullmatch(r"\d.*(:\d+|[a-zA-Z])", text) else None
    if not seconds:
        raise ValueError(f"{value!r} is not a time. Write it with a unit or colons: 90m, 1:30:00")
    return float(seconds)


def parse_rate(value: object) -> float:
    """Return the seconds between events, from a rate such as 10/min or 1/30s."""
    count, _, period = str(value).partition("/")
    period = period.strip()
    try:
        return parse_time(period if period[:1].isdigit() else "1" + period) / parse_count(count)
    except ValueError:
        raise ValueError(f"{value!r} is not a rate. Write it like 10/min or 1/30s") from None


def format_size(size: float) -> str:
    power = min(int(math.log2(max(size, 1))) // 10, len(_SIZE_PREFIXES) - 1)
    return f"{round(size / 1024**power, 1):g} {_SIZE_PREFIXES[power]}B"


def format_time(seconds: float) -> str:
    if seconds < 60:
        return f"{round(seconds, 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return "".join(f"{n}{unit}" for n, unit in ((hours, "h"), (minutes, "m"), (rest, "s")) if n)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
