"""Dates in a prompt that comes from a clock which we can't stop, such as a server's."""

import re
from typing import NamedTuple

_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)"
)
_WEEKDAY = r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)(?:day|sday|nesday|rsday|urday)?"
_YEAR = r"(?:19|20)\d\d"
_TIME = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:[ ]?[AP]M)?"
_DATE = re.compile(
    rf"""(?<![0-9])(?:{_WEEKDAY},?[ ])?
    (?: {_YEAR}[-/.]\d\d?[-/.]\d\d? | \d\d?[-/.]\d\d?[-/.]{_YEAR}
      | \d\d?[ -]{_MONTH},?[ -]{_YEAR}
      | {_MONTH}[ ][ ]?\d\d?(?:st|nd|rd|th)?,?[ ](?:{_TIME}[ ])?{_YEAR}
      | {_YEAR}[ ]?[年년][ ]?\d\d?[ ]?[月월][ ]?\d\d?[ ]?[日일] )
    (?:(?:,?[ ]|T|[ ]at[ ]){_TIME})? (?:,?[ ]\(?{_WEEKDAY}\b)? (?:,?[ ]{_TIME})? (?![0-9])
    | \b{_WEEKDAY}\b | \b{_MONTH},?[ ]{_YEAR}\b | (?<![0-9:]){_TIME}(?![0-9:])""",
    re.VERBOSE,
)
_PART = re.compile(rf"{_MONTH}|{_WEEKDAY}|[AP]M|[ ]*\d+(?:st|nd|rd|th)?")


class Redated(NamedTuple):
    """A prompt with the dates of an earlier one, and the length of each date that was replaced."""

    text: str
    lengths: list[int]


def with_dates_of(old: str, new: str, fixed_text: str) -> Redated:
    """The new prompt, as it would have been on the day of the old one.

    >>> with_dates_of("Today is 9 May 2025.", "Today is 30 Jun 2026!", "").text
    'Today is 9 May 2025!'

    A date stays if it is written in another form than the old one, or if it comes from no clock:
    `fixed_text` has it at least as often as the prompt does.
    """
    old_dates = [found[0] for found in _DATE.finditer(old)]
    if len(old_dates) != len(_DATE.findall(new)):
        return Redated(new, [])
    earlier = iter(old_dates)
    lengths = []
    from_clock = {date: new.count(date) - fixed_text.count(date) for date in _DATE.findall(new)}

    def redate(found: re.Match[str]) -> str:
        old_date = next(earlier)
        date = found[0]
        if date == old_date or from_clock[date] <= 0 or _form(date) != _form(old_date):
            return date
        from_clock[date] -= 1
        lengths.append(max(len(old_date.encode()), len(date.encode())))
        return old_date

    return Redated(_DATE.sub(redate, new), lengths)


def _form(date: str) -> str:
    return _PART.sub("#", date)
