"""What clients and the keeper say to each other: a line to `requests`, and a line back on the ticket.

A request is `VERB NAME [KEY=VALUE]... [-- TEXT]`. docs/protocol.md lists the verbs and keys.
"""

from __future__ import annotations

from ..errors import BadValue, NoSuchPool, PoolError, TurnedAway

DEFAULT_PRIORITY = 10
MOST_PRIORITY = 999_999_999
EXPECT_SECONDS = 0.1  # for a client with a backlog to ask again, before a lower priority gets its token
ALL = 0  # the weight that stands for the whole pool

# An answer counts only with its line end. A ticket that closes before then means AGAIN, as this line does.
AGAIN = b"?\n"
YES = b"+\n"
_LABEL_SEPARATOR = "\x1f"  # the value of a token in a script's own pipe may have commas and spaces

_ERRORS: dict[bytes, type[Exception]] = {
    b"-late": TimeoutError,
    b"-cancelled": TurnedAway,
    b"-bad": BadValue,
    b"-gone": NoSuchPool,
    b"-failed": PoolError,
}


def request(verb: str, name: str, fields: str = "", text: str = "") -> bytes:
    """It starts with a line end as well, so that half a line from someone else cannot spoil it."""
    tail = b" -- " + text.encode(errors="surrogateescape")[:312].replace(b"\n", b" ") if text else b""
    return b"\n%s %s %s%s\n" % (verb.encode(), name.encode(), fields.encode(), tail)


class Message:
    """A line that the keeper has read. Raises ValueError for garbage."""

    def __init__(self, line: bytes) -> None:
        head, _, self.text = line.decode(errors="surrogateescape").partition(" -- ")
        self.verb, self.name, *words = head.split()
        self.fields = dict(word.split("=", 1) for word in words)

    def number(self, key: str, default: int = 0) -> int:
        if key not in self.fields:
            return default
        if not -1 << 62 < (value := int(self.fields[key])) < 1 << 62:
            raise ValueError(key)
        return value


def grant(slots: list[tuple[int, str]]) -> bytes:
    """The full stop shows that no AGAIN has been added to half a line."""
    numbers = ",".join(str(number) for number, _ in slots)
    labels = _LABEL_SEPARATOR.join(label for _, label in slots)
    return f"+{numbers} {labels}.\n".encode(errors="surrogateescape")


def refusal(error: Exception) -> bytes:
    kind = next(word for word, known in _ERRORS.items() if type(error) is known)
    return b"%s %s.\n" % (kind, str(error).encode(errors="replace").replace(b"\n", b" ")[:1000])


def answer(line: bytes) -> list[tuple[int, str]] | None:
    """The slots of a grant, or None if the client must ask again. Raises a refusal."""
    if line == YES[:-1]:
        return []
    head, _, rest = line.partition(b" ")
    if not rest.endswith(b"."):
        return None
    text = rest[:-1].decode(errors="surrogateescape")
    if head in _ERRORS:
        # In a group's pool this is another user's text, and a traceback would take it to the terminal.
        raise _ERRORS[head]("".join(each if each.isprintable() else "?" for each in text))
    try:
        return list(zip(map(int, head.removeprefix(b"+").split(b",")), text.split(_LABEL_SEPARATOR), strict=True))
    except ValueError:
        return None
