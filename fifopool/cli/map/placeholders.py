"""Finding the placeholders in a word, and filling them in. Each word is searched once, before any value is in it."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence

from ...errors import BadValue
from .rows import Row


def _split(word: bytes) -> tuple[list[bytes], list[bytes]]:
    """What stands in each innermost pair of braces, and the texts around those. Importing `re` would slow the start."""
    start, *parts = word.split(b"{")
    insides, texts = [], [start]
    for part in parts:
        inside, closed, after = part.partition(b"}")
        if closed:
            insides.append(inside)
            texts.append(after)
        else:
            texts[-1] += b"{" + part
    return insides, texts


def _is_like_a_name(text: bytes) -> bool:
    return text == text.strip(b" -") and os.fsdecode(text.translate(None, b" -").replace(b"_", b"a")).isalnum()


def _stem(path: bytes) -> bytes:
    start, dot, extension = path.rpartition(b".")
    return start if dot and b"/" not in extension else path


def _second_stem(path: bytes) -> bytes:
    """Like GNU parallel, this leaves a name alone unless it has two extensions."""
    return _stem(_stem(path)) if _base(path).count(b".") > 1 else path


def _base(path: bytes) -> bytes:
    return path.rpartition(b"/")[2]


def _folder(path: bytes) -> bytes:
    return (os.path.dirname(path.rstrip(b"/")) or b".") if path.strip(b"/") or not path else b"/"


_MODIFIERS: dict[bytes, Callable[[bytes], bytes]] = {
    b"": bytes,
    b".": _stem,
    b"..": _second_stem,
    b"/": _base,
    b"//": _folder,
    b"/.": lambda path: _stem(_base(path)),
    b"/..": lambda path: _second_stem(_base(path)),
}


class Placeholder:
    """`column` counts from 1, or back from -1; 0 stands for every column, and None for {#} and {slot}."""

    def __init__(self, text: bytes, column: int | None, modifier: bytes = b"") -> None:
        self.text, self.column, self.modify = text, column, _MODIFIERS[modifier]


class Columns:
    """What placeholders may refer to. If rows are `ragged`, only each row can tell whether a number is too high."""

    def __init__(self, width: int, ragged: bool, names: list[bytes], sheet: bool) -> None:
        self.width, self.ragged, self._names, self.sheet = width, ragged, names, sheet

    def find(self, text: bytes) -> Placeholder | None:
        """The placeholder that `{text}` is, if it is one."""
        for modifier in _MODIFIERS:
            if not text.endswith(modifier):
                continue
            name = text.removesuffix(modifier)
            meanings: set[int | None] = {n for n, each in enumerate(self._names, 1) if name and each == name}
            if not name:
                meanings.add(0)
            elif text in (b"#", b"slot"):
                meanings.add(None)
            elif (number := _number(name)) and (self.ragged or abs(number) <= self.width):
                meanings.add(number if self.ragged or number > 0 else self.width + 1 + number)
            if len(meanings) > 1:
                why = "is repeated in the header" if self._names.count(name) > 1 else "also has another meaning"
                raise BadValue(f"cannot use {_shown(text)}: that column's name {why}; rename it, or use its number")
            if meanings:
                return Placeholder(text, meanings.pop(), modifier)
        return None

    def refuse_unknown(self, text: bytes) -> None:
        """Braces that are no placeholder stay as they are, for awk or jq. But a misspelt one must not."""
        name = text.rstrip(b"./")
        if text == b"%":
            raise BadValue("cannot use {%}: write {slot}, which counts from 0")
        if len(text) > 2 and text.lstrip(b"0123456789").startswith(b"=") and text.endswith(b"="):
            raise BadValue(f"cannot use {_shown(text)}: there are no Perl expressions; use --shell, and bash's own")
        if _number(name):
            count = "only one column" if self.width == 1 else f"only {self.width} columns"
            raise BadValue(f"cannot use {_shown(text)}: the input has {count}; to keep the braces, use --shell")
        if self.sheet and name != b"0" and _is_like_a_name(name):
            names = os.fsdecode(b", ".join(self._names))[:200]
            why = f"no column has that name; the header has {names}" if self._names else "names need --header"
            raise BadValue(f"cannot use {_shown(text)}: {why}")

    def refuse_unquoted(self, word: bytes) -> None:
        """The shell splits {E-mail address} into two words, unless it is quoted."""
        _, brace, start = word.rpartition(b"{")
        for name in self._names if brace else ():
            if name.startswith(start + b" "):
                raise BadValue(f"cannot use {_shown(name)} as two words: put quotes around it")

    def in_script(self, script: bytes) -> Placeholder | None:
        """The first placeholder in a shell script. What follows a $ is the shell's own."""
        pairs = zip(*_split(script), strict=False)
        return next(filter(None, (self.find(inside) for inside, before in pairs if not before.endswith(b"$"))), None)


def _number(name: bytes) -> int:
    digits = name.removeprefix(b"-")
    return int(name) if digits.isdigit() and len(digits) < 10 else 0


def _shown(text: bytes) -> str:
    return "{" + os.fsdecode(text) + "}"


class Word:
    """One word of the command, as text and placeholders."""

    def __init__(self, word: bytes, columns: Columns) -> None:
        columns.refuse_unquoted(word)
        insides, (start, *afters) = _split(word)
        self.texts = [start]  # one more than the placeholders, which stand between them
        self.placeholders: list[Placeholder] = []
        for inside, after in zip(insides, afters, strict=True):
            if placeholder := columns.find(inside):
                self.placeholders.append(placeholder)
                self.texts.append(after)
            else:
                if not self.texts[-1].endswith(b"$"):
                    columns.refuse_unknown(inside)
                self.texts[-1] += b"{" + inside + b"}" + after
        self.columns = {each.column for each in self.placeholders if each.column is not None}
        self._parts = list(zip(self.placeholders, self.texts[1:], strict=True))

    def fill(self, rows: Sequence[Row], number: bytes, slots: bytes) -> list[bytes]:
        """Where a placeholder has several values, the word splits between them: x{}y gives xa, b and cy."""
        words = [self.texts[0]]
        for placeholder, text in self._parts:
            column, modify = placeholder.column, placeholder.modify
            if column is None:
                values = [number if placeholder.text == b"#" else slots]
            elif column:
                values = [modify(row[column - (column > 0)]) for row in rows]
            else:
                values = [modify(value) for row in rows for value in row]
            words[-1] += values[0]
            words += values[1:]
            words[-1] += text
        return words
