"""Reading the commands in a job log, which GNU parallel may have written."""

from __future__ import annotations

import re

from ...jobs.quoting import quote

_QUOTED = rb"""'([^']*)'|"('+)\""""  # the two kinds of quotes that GNU parallel and `quote` write
_WORD = rb"(?:%s|[^ '])+" % _QUOTED
_LITERAL = rb"(?:%s|[A-Za-z0-9_+./:=@%%,\x80-\xff-])+" % _QUOTED


def unescaped(command: bytes) -> bytes:
    """A command with the bytes that `quote` has spelled out in $'...' put back."""
    if b"$'" not in command:
        return command
    return re.sub(rb"\$'[^']*'", lambda word: re.sub(rb"\\x([0-9a-f]{2})", _byte, word[0]), command)


def _byte(found: re.Match[bytes]) -> bytes:
    return bytes([int(found[1], 16)])


class Respeller:
    """Quotes a logged command as `spell_argv` does. GNU parallel quotes more, and only part of a word: x'a:b'y."""

    def __init__(self) -> None:
        self._word, self._literal, self._quoted = re.compile(_WORD), re.compile(_LITERAL), re.compile(_QUOTED)
        self._known: dict[bytes, bytes] = {}  # most words are the same in every row

    def __call__(self, command: bytes) -> bytes:
        if command.isascii() and b"'" not in command:
            return command
        if len(self._known) > 100:
            self._known.clear()
        return self._word.sub(self._respell, command)

    def _respell(self, found: re.Match[bytes]) -> bytes:
        word = found[0]
        if word not in self._known:
            self._known[word] = word
            if self._literal.fullmatch(word):  # anything else means something to the shell, or is in $'...'
                text = self._quoted.sub(lambda part: part[1] or part[2] or b"", word)
                self._known[word] = quote(text.replace(b"\0", b"\n"))  # parallel logs a line end as NUL
        return self._known[word]
