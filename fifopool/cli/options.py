"""Options and `--help`. Importing argparse would add half to the time of `fifopool run`."""

from __future__ import annotations

from ..errors import BadValue

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def integer(text: str) -> int:
    if not (text.isascii() and text.removeprefix("-").isdigit()):
        raise ValueError("it must be a whole number")
    return int(text)


def seconds(text: str) -> float:
    if not (text.isascii() and text.replace(".", "", 1).isdigit()):
        raise ValueError("it must be a number of seconds, such as 30 or 0.5")
    return float(text)


class Option:
    """`spelling` is as in the help: "-j, --jobs LIMIT". The value goes by the long name."""

    def __init__(self, spelling: str, text: str, convert: Callable[[str], Any] = str, default: Any = None) -> None:
        self.spelling, self.text, self.convert, self.default = spelling, text, convert, default
        words = spelling.replace(",", "").split()
        self.names = [word for word in words if word.startswith("-")]
        self.takes_value = len(words) > len(self.names)
        self.key = self.names[-1][2:].replace("-", "_")


POOL = Option("-p, --pool NAME", "the pool to join; with -j, to create or join")
JOBS = Option("-j, --jobs LIMIT", "the pool's limit", integer)
WEIGHT = Option("--weight N", "tokens that a job takes (default 1)", integer, 1)
SLOT_VAR = Option("--slot-var VAR", "set VAR to the job's slot numbers, comma-separated")
TIMEOUT = Option("--timeout SECS", "end a job and its descendants after this long", seconds)
HELP = Option("-h, --help", "show this help")


class Command:
    """`words` is how many arguments it takes, or None for a command to run, which ends the options."""

    def __init__(
        self,
        usage: str,
        text: str,
        options: list[Option],
        words: range | None,
        run: Callable[[dict[str, Any], list[str]], int],
    ) -> None:
        self.usage, self.text, self.options, self.words, self.run = usage, text, [*options, HELP], words, run

    def help(self) -> str:
        about, _, examples = self.text.strip("\n").partition("\n\nexamples:")
        rows = "\n".join(f"  {option.spelling:<21} {option.text}" for option in self.options)
        return f"usage: fifopool {self.usage}\n\n{about}\n\noptions:\n{rows}\n\nexamples:{examples}"

    def parse(self, arguments: list[str]) -> tuple[dict[str, Any], list[str]]:
        by_name = {name: option for option in self.options for name in option.names}
        values = {option.key: option.default for option in self.options}
        hint = f"see `fifopool {self.usage.split()[0]} --help`"
        words: list[str] = []
        rest = arguments[::-1]
        while rest:
            word = rest.pop()
            if word == "--":
                break
            if not word.startswith("-") or word == "-" or (self.words and word[1:].isdigit()):
                words.append(word)
                if self.words is None:
                    break
                continue
            name, equals, attached = word.partition("=") if word[1] == "-" else (word[:2], "", word[2:])
            option = by_name.get(name)
            if option is None:
                raise BadValue(f"bad option {name}: there is no such option; {hint}")
            if not option.takes_value:
                if equals:
                    raise BadValue(f"bad option {word}: {name} takes no value")
                values[option.key] = True
                rest += [f"-{attached}"] if attached else []
                continue
            if not (equals or attached or rest):
                raise BadValue(f"bad option {name}: it needs a value; {hint}")
            if option.key == "arg_file" and values[option.key]:
                raise BadValue(f"bad option {name}: there can be only one list; write cat A B | fifopool map")
            text = attached if equals or attached else rest.pop()
            try:
                values[option.key] = option.convert(text)
            except ValueError as why:
                raise BadValue(f"bad value {text!r} for {name}: {why}") from None
        words += rest[::-1]
        if self.words is not None and len(words) not in self.words and not values["help"]:
            raise BadValue(f"wrong number of arguments: the usage is `fifopool {self.usage}`")
        return values, words
