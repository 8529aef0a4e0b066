"""Writing a command as one line of bash, for `--dry-run` and the job log."""

from __future__ import annotations

_SAFE = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_+./:=@%,-"


def _is_text(word: bytes) -> bool:
    return word.decode(errors="surrogateescape").isprintable()


def quote(word: bytes) -> bytes:
    """A word as bash would read it, on one line and free of control characters."""
    if word and not word.translate(None, _SAFE):
        return word
    if _is_text(word):
        return b"'" + word.replace(b"'", b"'\"'\"'") + b"'"
    return b"$'" + b"".join(b"%c" % c if 32 <= c < 127 and c not in b"'\\" else b"\\x%02x" % c for c in word) + b"'"


def spell_argv(argv: list[bytes]) -> bytes:
    return b" ".join(map(quote, argv))


def spell_line(line: bytes) -> bytes:
    return line if _is_text(line) else b"bash -c -- " + quote(line)
