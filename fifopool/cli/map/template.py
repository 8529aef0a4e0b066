"""Turning rows into a command, such that no value becomes code."""

from __future__ import annotations

import os
from collections.abc import Sequence

from ...errors import BadValue
from ...jobs.quoting import spell_argv, spell_line
from .options import MapOptions
from .placeholders import Columns, Word
from .rows import BadRow, Row

_SHELLS = (b"sh", b"bash", b"dash", b"ash", b"ksh", b"mksh", b"zsh", b"rbash")
SEQ_VARIABLE = b"FIFOPOOL_SEQ"


def _script_position(words: list[bytes]) -> int | None:
    """Where the script of `sh -c` stands, also behind a wrapper such as `env` or `sudo`."""
    for start, word in enumerate(words):
        if os.path.basename(word) not in _SHELLS:
            continue
        at, has_c = start + 1, False
        while at < len(words) and words[at][:1] in (b"-", b"+"):
            option = words[at]
            at += 1
            if option in (b"-", b"--"):
                break
            if option.startswith(b"--"):
                at += option in (b"--rcfile", b"--init-file")
            else:
                has_c |= b"c" in option
                at += option.lower().count(b"o")
        if has_c:
            return at
    return None


def _check_script(script: bytes, columns: Columns, by_option: bool) -> None:
    if found := columns.in_script(script):
        name = "{" + os.fsdecode(found.text) + "}"
        if by_option and found.text == b"#":
            fix = 'write "$FIFOPOOL_SEQ"'
        elif by_option and found.modify is bytes and found.column is not None and found.column >= 0:
            fix = f'write "${found.column or 1}"' if found.column < 10 else f'write "${{{found.column}}}"'
        else:
            fix = f"{'drop --shell, and ' * by_option}pass it as an argument: sh -c '... \"$1\"' sh {name}"
        raise BadValue(f"cannot use {name} as part of a shell script: the value would become code; {fix}")


def _used_by_script(script: bytes, columns: Columns) -> set[int]:
    """A number beyond the columns is left out: it belongs to a function, or to awk."""
    import re

    used = {int(short or long) for short, long in re.findall(rb"\$(?:([1-9])|\{([1-9]\d?)[}%#/])", script)}
    if not columns.ragged and re.search(rb"\$\{?[@*]", script):
        used.add(columns.width)
    return {column for column in used if column <= columns.width}


class Template:
    """With no `words` and no script, each line is a command line."""

    def __init__(self, words: list[bytes], columns: Columns, options: MapOptions) -> None:
        script = None if options.shell is None else os.fsencode(options.shell)
        if script is not None:
            if words:
                raise BadValue("cannot use --shell with a command: put the command in the script")
            words = [b"bash", b"-c", b"--", script, b"bash"]
        position = _script_position(words)
        if position is not None:
            _check_script(words[position] if position < len(words) else b"{}", columns, script is not None)
        parsed = [None if n == position else Word(word, columns) for n, word in enumerate(words)]
        self._words = [each if each and each.placeholders else word for word, each in zip(words, parsed, strict=True)]
        if words and options.lines_per_job != 0 and not any(each and each.columns for each in parsed):
            self._words.append(Word(b"{}", columns))
        self._repeats = options.fill or options.max_replace_args is not None
        tag = "{}" if options.tagstring is None else options.tagstring
        self._tag = Word(os.fsencode(tag), columns) if options.tag or options.tagstring is not None else None

        self.has_command = bool(words)
        self.fixed_words = [word for word in self._words if isinstance(word, bytes)]
        self.looks_like_script = bool(words) and b" " in words[0]
        placeholders = [each for word in self._words if isinstance(word, Word) for each in word.placeholders]
        self.numbered = any(each.text == b"#" for each in placeholders) or any(SEQ_VARIABLE in word for word in words)
        placeholders += self._tag.placeholders if self._tag else []
        self.needs_slots = any(each.text == b"slot" for each in placeholders)
        self.picks_columns = any(each.column for each in placeholders)
        self.used = {abs(each.column) for each in placeholders if each.column}  # the columns that a row must have
        if script is not None and columns.sheet:
            self.used |= _used_by_script(script, columns)
        elif (
            script is None
            and not columns.ragged
            and any(isinstance(word, Word) and 0 in word.columns for word in self._words)
        ):
            self.used.update(range(1, columns.width + 1))

    def _fill(self, word: Word, rows: Sequence[Row], number: bytes, slots: bytes) -> list[bytes]:
        if len(rows) > 1 and (any(word.columns) or (word.columns and self._repeats)):
            return [each for row in rows for each in word.fill((row,), number, slots)]
        return word.fill(rows, number, slots)

    def argv(self, rows: Sequence[Row], number: bytes = b"{#}", slots: bytes = b"{slot}") -> list[bytes]:
        argv = []
        for word in self._words:
            if isinstance(word, bytes):
                argv.append(word)
            else:
                argv += self._fill(word, rows, number, slots)
        return argv

    def tag(self, rows: Sequence[Row], number: bytes, slots: bytes) -> bytes | None:
        if self._tag is None or isinstance(rows[0], BadRow):
            return None
        return b" ".join(self._fill(self._tag, rows, number, slots))

    def describe(self, rows: Sequence[Row], number: bytes = b"{#}") -> bytes:
        """The job as a bash line. By default it is the same wherever and whenever the job runs."""
        if isinstance(rows[0], BadRow):
            return b"# " + ascii(rows[0].problem)[1:-1].encode()
        return spell_argv(self.argv(rows, number)) if self.has_command else spell_line(rows[0][0])

    @property
    def outline(self) -> list[bytes]:
        """The texts that stand between the values, in every command that this makes."""
        texts = [b""]
        for position, word in enumerate(self._words):
            first, *rest = word.texts if isinstance(word, Word) else [word]
            texts[-1] += b" " * bool(position) + first
            texts += rest
        return texts if self.has_command else [b"", b""]
