"""A source whose lines are split into columns: `--colsep`, `--csv` and `--header`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice

from ...errors import BadValue
from .lines import LONGEST, Lines
from .options import MapOptions
from .rows import Row, bad_row
from .source import Source

_MOST_TITLES = 20
_SEPARATORS = {b"\t": "\\t", b";": ";", b",": ",", b"|": "|"}
_TRIMS: dict[str, Callable[[bytes], bytes]] = {"n": bytes, "l": bytes.lstrip, "r": bytes.rstrip, "lr": bytes.strip}

_Records = Iterator[tuple[int, list[bytes]]]  # each with the number of its first line


def _splitter(separator: bytes) -> Callable[[bytes], list[bytes]]:
    if len(separator) == 1:
        return lambda line: line.split(separator)
    try:
        pattern = re.compile(separator)
    except re.error as error:
        why = f"it is not a regular expression ({error})"
    else:
        if not (pattern.groups or pattern.match(b"")):
            return pattern.split
        why = "write a group as (?:...)" if pattern.groups else "it matches empty text; write \\| for a bar"
    raise BadValue(f"bad value {os.fsdecode(separator)!r} for --colsep: {why}")


def _other_separator(fields: list[bytes]) -> str:
    """Advice for a line that did not split, if it looks as if it should have."""
    found = [spelled for mark, spelled in _SEPARATORS.items() if len(fields) == 1 and mark in fields[0]]
    if not found:
        return ""
    option = "--csv" if found[0] == "," else f"--colsep '{found[0]}'"
    return f"; if its separator is '{found[0]}', write {option}"


class Sheet(Source):
    """Rows with nothing in any column are skipped. In the `last` source, rows may differ in width."""

    def __init__(self, name: str, lines: Lines | list[bytes], options: MapOptions, last: bool) -> None:
        self._options = options
        super().__init__(name, lines, False, options.header)
        if not options.header:
            self._read_header()
        self.ragged = last and not options.header

    def _read_header(self) -> None:
        """Learn the width from the first row, and refuse a sheet that would be misread."""
        options = self._options
        self._records = self._read()
        if not (first := next(self._records, None)):
            self.width = 0
            return
        line, fields = first
        self.width = len(fields)
        advice = _other_separator(fields)
        if advice and (options.header or options.colsep is None):
            raise BadValue(f"cannot read {self.name}: line {line} has only one column{advice}")
        if options.header:
            self._take_names(line, fields)
        else:
            self._records = chain([first], self._records)

    def _take_names(self, line: int, fields: list[bytes]) -> None:
        self.names = [field.strip() for field in fields]
        while not self.names[-1]:  # a spreadsheet pads its rows to the last column that was ever touched
            self.names.pop()
        self.width = len(self.names)
        if not self._options.csv and self.names[0].startswith(b'"'):
            raise BadValue(f"cannot read {self.name}: the names in line {line} are quoted; add --csv")
        if self.width > 1:
            return
        # Titles may take several lines. But to look that far into a pipe could hold up its first job.
        may_wait = isinstance(self._lines, Lines) and not self._lines.is_file
        below = list(islice(self._records, 1 if may_wait else _MOST_TITLES))
        self._records = chain(below, self._records)
        if wider := next((number for number, row in below if any(row[1:])), None):
            raise BadValue(
                f"cannot read {self.name}: line {line} names one column, and line {wider} has more; "
                "if it is a title above the header, remove it"
            )

    def _read(self) -> _Records:
        options = self._options
        trim = _TRIMS[options.trim or ("n" if options.colsep is None and options.csv else "lr")]
        if options.csv:
            records = self._read_csv({None: ",", "\\t": "\t"}.get(options.colsep, options.colsep) or "")
        else:
            split = _splitter(b"\t" if options.colsep is None else os.fsencode(options.colsep))
            records = ((number, split(line)) for number, line in self._numbered())
        for number, fields in records:
            if b"".join(fields).strip():
                yield number, list(map(trim, fields))

    def _numbered(self) -> Iterator[tuple[int, bytes]]:
        for number, line in enumerate(self._unread, 1):
            if len(line) > LONGEST:  # its end is lost, and with it perhaps a closing quote
                raise BadValue(f"cannot read {self.name}: line {number} is longer than {LONGEST >> 10} KiB")
            yield number, line

    def _read_csv(self, separator: str) -> _Records:
        import csv

        if len(separator) != 1 or separator in '"\r\n':
            raise BadValue(f"bad value {separator!r} for --colsep: with --csv it must be one character, or \\t")
        text = (line.decode(errors="surrogateescape") + "\n" for _, line in self._numbered())
        reader = csv.reader(text, delimiter=separator, strict=True)
        number = 1
        try:
            for fields in reader:
                yield number, [field.encode(errors="surrogateescape") for field in fields]
                number = reader.line_num + 1
        except csv.Error as error:
            why = str(error).partition(" - ")[0]  # the rest is advice for programmers
            raise BadValue(f"cannot read {self.name}: line {number} is not CSV ({why}); check its quotes") from None

    def rows(self, needed: int) -> Iterator[Row]:
        width, advice = self.width, "" if self._options.csv else "; quoted values need --csv"
        for line, fields in self._records:
            count, problem = len(fields), ""
            if count < needed:
                column = os.fsdecode(self.names[needed - 1]) if self.names else ""
                problem = f"has no column {column or needed}{_other_separator(fields)}"
            if count != width and not self.ragged:
                if any(fields[width:]):  # a separator inside a value has shifted the rest
                    problem = f"has more columns than the {width} of the first line{advice}"
                fields = (fields + [b""] * width)[:width]
            yield bad_row(fields, f"line {line} of {self.name} {problem}") if problem else tuple(fields)
