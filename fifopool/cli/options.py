"""Options and `--help`. Importing argparse would add half to the time of `fifopool run`.

A command is a class. Its attributes declare its options, and on an instance they are the values, with their types.
"""

from __future__ import annotations

from ..errors import BadValue

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, ClassVar, TypeVar

    T = TypeVar("T")

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def integer(text: str) -> int:
    if not (text.isascii() and text.removeprefix("-").isdigit()):
        raise ValueError("it must be a whole number")
    return int(text)


def number(text: str, otherwise: str) -> float:
    if not (text.isascii() and text.replace(".", "", 1).isdigit() and len(text) < 20):
        raise ValueError(otherwise)
    return float(text)


def seconds(text: str) -> float:
    why = "it must be seconds, such as 30 or 0.5, or a duration such as 90s, 30m, 2h or 1d"
    return number(text[:-1], why) * _UNITS[text[-1]] if text[-1:] in _UNITS else number(text, why)


class Option:
    """`spelling` is as in the help: "-j, --jobs LIMIT". `once` is the advice for an option that may not repeat."""

    def __init__(self, spelling: str, text: str, convert: Callable[[str], Any], default: Any, once: str = "") -> None:
        self.spelling, self.text, self.convert, self.default, self.once = spelling, text, convert, default, once
        words = spelling.replace(",", "").split()
        self.names = [word for word in words if word.startswith("-")]
        self.value_name = " ".join(words[len(self.names) :])


def _declare(*fields: Any) -> Any:
    return Option(*fields)


def flag(spelling: str, text: str) -> bool:
    return _declare(spelling, text, bool, False)  # type: ignore[no-any-return]


def option(spelling: str, text: str, convert: Callable[[str], T], default: T) -> T:
    return _declare(spelling, text, convert, default)  # type: ignore[no-any-return]


def optional(spelling: str, text: str, convert: Callable[[str], T], once: str = "") -> T | None:
    return _declare(spelling, text, convert, None, once)  # type: ignore[no-any-return]


class Command:
    usage: ClassVar[str]
    about: ClassVar[str]  # for --help and the man page; it ends with "examples:"
    counts: ClassVar[range | None] = None  # of its arguments; None for a command to run, which ends the options
    # For options of other tools and commands, what to write here.
    instead: ClassVar[dict[str, str]] = dict.fromkeys(("-p", "--pool"), "write the pool's name without it")

    help = flag("-h, --help", "show this help")

    @classmethod
    def options(cls) -> dict[str, Option]:
        """By attribute, in the order of the help."""
        classes = [*reversed(cls.__mro__[: cls.__mro__.index(Command)]), Command]
        return {key: value for each in classes for key, value in vars(each).items() if isinstance(value, Option)}

    @classmethod
    def help_text(cls) -> str:
        about, _, examples = cls.about.strip("\n").partition("\n\nexamples:")
        rows = "\n".join(f"  {each.spelling:<21} {each.text}" for each in cls.options().values())
        return f"usage: fifopool {cls.usage}\n\n{about}\n\noptions:\n{rows}\n\nexamples:{examples}"

    def __init__(self, arguments: list[str]) -> None:
        options = self.options()
        keys = {name: key for key, each in options.items() for name in each.names}
        values = vars(self)
        values.update((key, each.default) for key, each in options.items())
        hint = f"see `fifopool {self.usage.split()[0]} --help`" if self.usage[0] != "_" else "see docs/bash.md"
        self.words: list[str] = []
        rest = arguments[::-1]
        while rest and (word := rest.pop()) != "--":
            if not word.startswith("-") or word == "-" or (self.counts and word[1:].isdigit()):
                self.words.append(word)
                if self.counts is None:
                    break
                continue
            name, equals, attached = word.partition("=") if word[1] == "-" else (word[:2], "", word[2:])
            if name not in keys:
                raise BadValue(f"bad option {name}: there is no such option; {self.instead.get(name, hint)}")
            key, found = keys[name], options[keys[name]]
            if not found.value_name:
                if equals:
                    raise BadValue(f"bad option {word}: {name} takes no value")
                values[key] = True
                rest += [f"-{attached}"] if attached else []
                continue
            if not (equals or attached or rest):
                raise BadValue(f"bad option {name}: it needs a value; {hint}")
            if found.once and values[key] is not None:
                raise BadValue(f"bad option {name}: it is given twice; {found.once}")
            text = attached if equals or attached else rest.pop()
            try:
                values[key] = found.convert(text)
            except ValueError as why:
                raise BadValue(f"bad value {text!r} for {name}: {why}") from None
        self.words += rest[::-1]
        if self.counts is not None and len(self.words) not in self.counts and not self.help:
            raise BadValue(f"wrong number of arguments: the usage is `fifopool {self.usage}`")

    def main(self) -> int:
        """Carry the command out, and return its exit status."""
        raise NotImplementedError
