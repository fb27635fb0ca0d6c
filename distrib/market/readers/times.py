"""Times, as whole nanoseconds since 1970 UTC. No time passes through a float, which would round it."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distrib.errors import DistribError
from distrib.market.readers import numbers
from distrib.market.readers.dates import DAY, NO_DAY, SPREADSHEET_1970, Calendar, day_in_name, day_number
from distrib.market.readers.options import ReadOptions
from distrib.market.readers.spellings import is_date, squashed
from distrib.market.readers.table import Batch, Mask, flags, is_text, matches

Times = NDArray[np.int64]

SECOND = 10**9
UNITS = {"s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1, "days": DAY}
# Seconds at 1990 and 2100. The span is under a factor of 1,000, so a count within it shows its unit.
EARLIEST, LATEST = 631_152_000, 4_102_444_800
# CTP, the interface of China's futures exchanges, dates a night session by the trading day that it opens.
_CTP_COLUMNS = ["tradingday", "updatetime"]
_NIGHT_BEGINS, _NIGHT_ENDS = 18 * 3600 * SECOND, 6 * 3600 * SECOND

_NUMBER = r"[-+]?\d[\d.,]*(e[-+]?\d+)?|\d{1,3}([^\d:/-]\d{3})+([.,]\d+)?"
_PACKED = r"^(\d{8}[ T_-]?|)(\d\d)(\d\d)(\d\d)[ .,]?(\d*)(Z?)$"  # 20240102 170014123
_NO_DAYS = "0([Dd]| days? )"  # before a time of day: 0D09:30:00 in kdb+, and 0 days 09:30:00 in pandas
_PACKED_DATE = r"(19|20)\d\d[01]\d[0-3]\d"
_WRITTEN = (
    r"(?i)^(?:(?P<date>[^:]*?[^: T_,])[ T_,-]+)?(?P<hour>\d{1,2}):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,:](?P<fraction>\d{0,9})\d*)?)?[\s\x{202f}]*(?P<half>[ap]m)?"
    r" *(?P<utc>z|utc|gmt)? ?(?:(?P<sign>[-+])(?P<zone_hour>[01]?\d):?(?P<zone_minute>[0-5]\d)?)?$"
)


class Clock:
    """Reads one column of times through a file, with its dates if they are kept apart."""

    def __init__(self, column: int, date_column: int | None, options: ReadOptions) -> None:
        self.column, self.date_column = column, date_column
        self.options = options
        self.notes: list[str] = []
        self._calendar = Calendar(options.date_order)
        self._unit = options.time_unit
        self._last_time_of_day = 0
        self._midnights = 0
        self._last_day_session = NO_DAY

    def read(self, batch: Batch) -> Times:
        cells = batch.cells[self.column]
        if pa.types.is_timestamp(cells.type):
            return self._stamps(batch, cells)
        if pa.types.is_time(cells.type) or pa.types.is_duration(cells.type):
            self._reject(batch, flags(cells.is_null()))
            kind = pa.time64("ns") if pa.types.is_time(cells.type) else pa.duration("ns")
            return self._in_utc(self._dated(batch, _integers(cells.cast(kind))))
        if self._unit != "hhmmss" and self._is_count(batch):
            return self._counts(batch)
        text = batch.text(self.column)
        if matches(text[:100], rf"{_NO_DAYS}.*|.*\dD\d.*").any():
            text = pc.replace_substring_regex(text, f"^{_NO_DAYS}", "")
            text = pc.replace_substring_regex(text, r"(\d)[Dd](\d)", r"\1T\2")
        for zone in ("UTC", None):
            try:
                text[:1].cast(pa.timestamp("ns", zone))  # a cast that fails is slow, so try one cell first
                return self._stamps(batch, text.cast(pa.timestamp("ns", zone)))
            except pa.ArrowInvalid:
                continue
        return self._written(batch, text)

    def _reject(self, batch: Batch, rows: Mask) -> None:
        batch.reject(rows, self.column, "is not a time")

    def _is_count(self, batch: Batch) -> bool:
        first = pc.utf8_trim_whitespace(batch.cells[self.column].drop_null()[:100].cast(pa.string()))
        packed = matches(first, _PACKED_DATE + r"(\d{6}|\d{9})" + "?" * self._holds_dates(batch))
        packed &= self._unit is None
        dotted_date = matches(first, r"\d{1,4}\.\d\d?\.\d{2,4}")
        return 2 * (matches(first, _NUMBER) & ~packed & ~dotted_date).sum() > len(first)

    def _holds_dates(self, batch: Batch) -> bool:
        return self.date_column is None and is_date(batch.table.names[self.column])

    def _stamps(self, batch: Batch, stamps: pa.Array) -> Times:
        ticks = _integers(stamps)
        unit = UNITS[stamps.type.unit]
        self._reject(batch, flags(stamps.is_null()) | (ticks < 0) | (ticks > 2**63 // unit - 1))
        return ticks * unit if stamps.type.tz else self._in_utc(ticks * unit)

    def _counts(self, batch: Batch) -> Times:
        whole, fraction, valid = self._whole_and_fraction(batch)
        if not valid.any():
            self._reject(batch, ~valid)
            return whole
        usual = np.median(whole[valid])
        self._unit = self._unit or next(
            (name for name in ("s", "ms", "us", "ns") if EARLIEST <= usual * UNITS[name] / SECOND < LATEST),
            None,
        )
        if self._unit is None:
            raise DistribError(
                f"{batch.describe(int(valid.argmax()), self.column)} is a time of unknown unit. "
                "Pass --time-unit s, ms, us, ns, days or hhmmss."
            )
        unit = UNITS[self._unit]
        if self._unit == "days":
            whole = whole - SPREADSHEET_1970 * (usual >= SPREADSHEET_1970)
            fraction = np.round(fraction * 86_400_000) / 86_400_000  # spreadsheets keep milliseconds
        is_epoch = usual * unit >= (SPREADSHEET_1970 * DAY if self._unit == "days" else EARLIEST * SECOND)
        earliest = EARLIEST if is_epoch and not self.options.time_unit else 0
        self._reject(batch, ~valid | (whole < earliest * SECOND // unit) | (whole > LATEST * SECOND // unit))
        times = whole * unit + np.rint(fraction * unit).astype(np.int64)
        if not is_epoch:
            return self._in_utc(self._dated(batch, times))
        return self._in_utc(times) if self._unit == "days" else times

    def _whole_and_fraction(self, batch: Batch) -> tuple[Times, NDArray[np.float64], Mask]:
        cells = batch.cells[self.column]
        if pa.types.is_integer(cells.type) or _all_digits(cells):
            return _integers(cells), np.zeros(len(cells)), flags(cells.is_valid())
        text = batch.text(self.column)
        if is_text(cells) and len(text) > 1 and matches(text, r"\d[.,]\d{1,5}e\+\d\d").all():
            raise DistribError(
                f"{batch.describe(0, self.column)} is a time that a spreadsheet has rounded. Use the original file."
            )
        by_point, by_comma = (numbers.with_point(text, decimal)[0] for decimal in ("point", "comma"))
        # 34200,125 can only have a decimal comma, and 1,723,161,256 can only have none.
        use_comma = self.options.decimal == "comma" or by_comma.null_count < by_point.null_count
        text = by_comma if use_comma else by_point
        size = pc.abs(text.cast(pa.float64()))
        valid = flags(pc.less(size, 9e18)) & matches(text, r"[-+]?\d+\.?\d{0,24}(e\+?\d\d?|e-0?\d)?")
        exact = pc.if_else(valid, text, "0").cast(pa.decimal256(60, 36))
        whole = exact.cast(pa.int64(), safe=False)
        fraction = pc.subtract(exact, whole.cast(pa.decimal256(19, 0))).cast(pa.float64())
        return _integers(whole), fraction.to_numpy(), valid

    def _written(self, batch: Batch, text: pa.Array) -> Times:
        if self._unit == "hhmmss":
            text = pc.replace_substring_regex(text, r"^0*(\d{1,6})([.,]\d*)?$", r"00000\1\2")
            text = pc.replace_substring_regex(text, r"^0*(\d{6})([.,]\d*)?$", r"\1\2")
        if not matches(text, ".*:.*").all():
            if not (self._holds_dates(batch) and matches(text[:100], _PACKED_DATE).any()):
                text = pc.replace_substring_regex(text, _PACKED, r"\1 \2:\3:\4.\5\6")
            if not matches(text, ".*:.*").any() and self.date_column is None:  # one book a day
                text = pc.replace_substring_regex(text, "^(.+)$", r"\1 0:00")
        found = pc.extract_regex(pc.utf8_trim_whitespace(text), _WRITTEN)
        parts = {field.name: part.fill_null("") for field, part in zip(found.type, found.flatten(), strict=True)}

        def number(name: str) -> Times:
            return _integers(pc.utf8_lpad(parts[name], 1, "0"))

        def has(name: str) -> Mask:
            return flags(pc.not_equal(parts[name], ""))

        hours = number("hour")
        self._reject(batch, flags(found.is_null()) | (has("half") & (hours > 12)))
        hours = np.where(has("half"), hours % 12 + 12 * matches(parts["half"], "pm"), hours)
        times = ((hours * 60 + number("minute")) * 60 + number("second")) * SECOND
        times += _integers(pc.utf8_rpad(parts["fraction"], 9, "0"))
        if 2 * has("date").sum() > has("hour").sum():
            days = self._calendar.days(batch, self.column, parts["date"])
            self._reject(batch, (days == NO_DAY) | (hours > 23))
            times += days * DAY
        else:
            self._reject(batch, has("date") | (hours > 47))  # some venues count a night session on from 24:00
            times = self._dated(batch, times)
        offsets = (number("zone_hour") * 60 + number("zone_minute")) * 60 * SECOND
        offsets[matches(parts["sign"], "-")] *= -1
        return np.where(has("utc") | has("sign"), times - offsets, self._in_utc(times))

    def _dated(self, batch: Batch, times_of_day: Times) -> Times:
        if self.date_column is not None:
            days = self._calendar.days(batch, self.date_column, batch.text(self.date_column))
            batch.reject(days == NO_DAY, self.date_column, "is not a date")
            names = [squashed(batch.table.names[column]) for column in (self.date_column, self.column)]
            if names == _CTP_COLUMNS and not self.options.by_first_rules:
                days = self._calendar_days(days, times_of_day)
            return days * DAY + times_of_day
        date = self.options.date
        day = day_number(re.sub(r"\D", "", date)) if date else day_in_name(batch.table.path)
        if day == NO_DAY:
            day = 0
            self.notes = ["The times have no date, so they start on 1970-01-01. --date gives the day."]
        # A step back of over half a day is midnight; a shorter one is disorder, and is reported as that.
        good = np.concatenate([[self._last_time_of_day], times_of_day[batch.good]])
        midnights = np.zeros(len(batch), np.int64)
        midnights[batch.good] = (np.diff(good) < -DAY // 2) & (good[:-1] < DAY)
        midnights = self._midnights + midnights.cumsum()
        self._last_time_of_day = good[-1]
        self._midnights = midnights[-1]
        return (day + midnights) * DAY + times_of_day

    def _calendar_days(self, trading_days: Times, times_of_day: Times) -> Times:
        """Moves the night session that opens a trading day to the evening of the weekday before."""
        after_midnight = times_of_day < _NIGHT_ENDS
        is_night = after_midnight | (times_of_day >= _NIGHT_BEGINS)
        opened = np.maximum.accumulate(np.where(is_night, self._last_day_session, trading_days))
        self._last_day_session = int(opened[-1])
        eves = np.busday_offset(trading_days.astype("datetime64[D]"), -1, roll="forward").astype(np.int64)
        return np.where(is_night & (opened < trading_days), eves + after_midnight, trading_days)

    def _in_utc(self, local: Times) -> Times:
        if not self.options.time_zone:
            return local
        stamps = pa.array(local, pa.timestamp("ns"))
        return _integers(pc.assume_timezone(stamps, self.options.time_zone, ambiguous="earliest", nonexistent="latest"))


def _all_digits(cells: pa.Array) -> bool:
    """Whether every cell is text for a whole number that fits in 64 bits."""
    if not is_text(cells) or not flags(pc.ascii_is_decimal(cells)).all():
        return False
    lengths = pc.binary_length(cells).to_numpy()
    return bool(((lengths < 19) | ((lengths == 19) & flags(pc.less(cells, "9")))).all())


def _integers(cells: pa.Array) -> Times:
    return cells.cast(pa.int64(), safe=False).fill_null(0).to_numpy()
