"""Turning a line into a command, such that the line never becomes code."""

from __future__ import annotations

import os
import re

from ...errors import BadValue
from ..terminal import printable

_PLACEHOLDER = re.compile(rb"\{(|\.|/|//|/\.|#|slot)\}")
_IN_SCRIPT = re.compile(rb"(?<!\$)" + _PLACEHOLDER.pattern)  # ${#} is bash's own
_EXTENSION = re.compile(rb"\.[^/.]*\Z")
_SAFE = re.compile(rb"[A-Za-z0-9_+./:=@%,-]+\Z")
_CONTROL = re.compile(rb"[\x00-\x1f\x7f]")
_SHELLS = (b"sh", b"bash", b"dash", b"ash", b"ksh", b"mksh", b"zsh", b"rbash")
_OF_THE_RUN = (b"#", b"slot")


def _folder(line: bytes) -> bytes:
    return (os.path.dirname(line.rstrip(b"/")) or b".") if line.strip(b"/") or not line else b"/"


def _part(name: bytes, line: bytes) -> bytes:
    if name == b"//":
        return _folder(line)
    if name.startswith(b"/"):
        line = line.rpartition(b"/")[2]
    return _EXTENSION.sub(b"", line) if name.endswith(b".") else line


def _is_text(word: bytes) -> bool:
    return word.decode(errors="surrogateescape").isprintable() if not word.isascii() else not _CONTROL.search(word)


def quote(word: bytes) -> bytes:
    """A word as bash would read it, on one line and free of control characters."""
    if _SAFE.match(word):
        return word
    if _is_text(word):
        return b"'" + word.replace(b"'", b"'\"'\"'") + b"'"
    return b"$'" + b"".join(b"%c" % c if 32 <= c < 127 and c not in b"'\\" else b"\\x%02x" % c for c in word) + b"'"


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


class Template:
    """With no `words`, each line is a command line."""

    def __init__(self, words: list[bytes], script: bytes | None) -> None:
        if script is not None:
            if words:
                raise BadValue("cannot use --shell with a command: put the command in the script")
            words = [b"bash", b"-c", b"--", script, b"bash"]
        position = _script_position(words)
        if position is not None:
            _check_script(words[position] if position < len(words) else b"{}", script is not None)
        # Each word is split into text and, at the odd places, the names of placeholders.
        self._words = [[word] if n == position else _PLACEHOLDER.split(word) for n, word in enumerate(words)]
        names = {name for parts in self._words for name in parts[1::2]}
        if words and names.issubset(_OF_THE_RUN):
            self._words.append([b"", b"", b""])
        self.has_command = bool(words)
        self.looks_like_script = bool(words) and b" " in words[0]
        self.needs_slots = b"slot" in names

    def argv(self, line: bytes, number: bytes = b"{#}", slots: bytes = b"{slot}") -> list[bytes]:
        argv = []
        for parts in self._words:
            word = parts[0]
            for at in range(1, len(parts), 2):
                name = parts[at]
                word += (number if name == b"#" else slots if name == b"slot" else _part(name, line)) + parts[at + 1]
            argv.append(word)
        return argv

    def describe(self, line: bytes, number: bytes = b"{#}") -> bytes:
        """The job as a bash line. By default it is the same wherever and whenever the job runs."""
        if self.has_command:
            return b" ".join(map(quote, self.argv(line, number)))
        return line if _is_text(line) else b"bash -c -- " + quote(line)


def _check_script(script: bytes, by_option: bool) -> None:
    if found := _IN_SCRIPT.search(script):
        name = printable(found[0])
        if by_option and name == "{}":
            fix = 'write "$1" for the line'
        else:
            fix = f"pass it as an argument: sh -c '... \"$1\"' sh {name}"
        raise BadValue(f"cannot use {name} as part of a shell script: the line would become code; {fix}")
