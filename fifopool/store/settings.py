"""A pool's limit and settings: checking them, comparing them, and keeping them in a file."""

from __future__ import annotations

from ..errors import BadValue, PoolError, whole_number
from . import host
from .directory import Directory
from .folder import SETTINGS, Folder
from .pipe import MAX_LIMIT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

FORMAT = 1
LONGEST_LABEL = 200
_TITLE = "fifopool settings "
_PARSERS: dict[str, Callable[[str], object]] = {
    "limit": int,
    "slots": lambda text: text.split(","),
    "rate": float,
    "memfree": int,
    "load": float,
}


def _labels(given: Iterable[object]) -> tuple[str, ...]:
    if isinstance(given, (str, bytes)) or not hasattr(given, "__iter__"):
        raise BadValue(f"bad slots {given!r}: pass a list of labels, such as ['2', '3', '5']")
    labels = tuple(map(str, given))
    if not 1 <= len(labels) <= MAX_LIMIT:
        raise BadValue(f"bad slots: there must be from 1 to {MAX_LIMIT} labels")
    for label in labels:
        if not (label.isprintable() and 0 < len(label.encode()) <= LONGEST_LABEL) or "," in label or " " in label:
            raise BadValue(
                f"bad label {label[:50]!r}: it must have from 1 to {LONGEST_LABEL} characters, and no comma or space"
            )
    return labels


def _positive(what: str, value: object) -> float:
    if isinstance(value, (int, float)) and not isinstance(value, bool) and 1e-9 <= value < float("inf"):
        return float(value)
    raise BadValue(f"bad {what} {value!r}: it must be a number above 0")


class Terms:
    """What a pool has, or what a client asks of it. None means no such setting, or no wish."""

    def __init__(
        self,
        limit: int | None = None,
        slots: Iterable[object] | None = None,
        rate: float | None = None,
        memfree: int | None = None,
        load: float | None = None,
    ) -> None:
        self.limit = None if limit is None else whole_number("limit", limit, 0, MAX_LIMIT)
        self.slots = None if slots is None else _labels(slots)
        self.rate = None if rate is None else _positive("rate", rate)
        self.memfree = None if memfree is None else whole_number("memfree", memfree, 1)
        self.load = None if load is None else _positive("load", load)
        if self.slots and (self.limit or 0) > len(self.slots):
            raise BadValue(f"bad limit {self.limit}: it is above the number of slots, {len(self.slots)}")

    @property
    def paced(self) -> bool:
        return bool(self.rate or self.memfree or self.load)

    def given(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if value is not None}

    def but(self, changes: dict[str, object]) -> Terms:
        return Terms(**{**vars(self), **changes})

    def check_reachable(self) -> None:
        if self.memfree and self.memfree >= (total := host.total_memory()):
            raise BadValue(f"bad memfree {size_text(self.memfree)}: this host has only {size_text(total)} of memory")

    def completed(self) -> Terms:
        """With the limit that a new pool gets if none is given."""
        return self if self.limit is not None else self.but({"limit": len(self.slots or ()) or host.cpus()})


def size_text(size: int) -> str:
    power = min(4, max(0, size.bit_length() - 1) // 10)
    return f"{size / 1024**power:.4g}{' KMGT'[power]}".strip()


def spelled(key: str, value: object) -> str:
    """A setting's value as the command line takes it."""
    if isinstance(value, (tuple, list)):
        return ",".join(value)
    if key == "rate" and isinstance(value, float):
        if value >= 1:
            return f"{value:g}/s"
        return f"{value * 60:g}/m" if value * 60 >= 1 else f"{value * 3600:g}/h"
    if key == "memfree" and isinstance(value, int):
        return size_text(value)
    return "none" if value is None else f"{value:g}"


class Settings:
    """A pool's present terms, and those that it was made with. A client may ask for either."""

    def __init__(self, present: Terms, first: Terms, created: bool = False) -> None:
        self.present, self.first, self.created = present, first, created

    def check(self, asked: Terms, label: str) -> None:
        for key, value in asked.given().items():
            present, first = getattr(self.present, key), getattr(self.first, key)
            if value not in (present, first):
                made = f" (it was made with {spelled(key, first)})" if first != present else ""
                raise PoolError(
                    f"cannot join {label} with {key} {spelled(key, value)}: its {key} "
                    f"{'are' if key == 'slots' else 'is'} {spelled(key, present)}{made}; "
                    f"leave the {key} out, or use `fifopool {'resize' if key == 'limit' else 'set'}`"
                )

    @classmethod
    def of(cls, folder: Folder) -> Settings:
        state = folder.state
        if folder.foreign:
            return cls(Terms(), Terms())
        found = (state.revision and cls.read(folder)) or cls(Terms(), Terms())
        found.present.limit, found.first.limit, found.created = state.limit, state.first_limit, bool(state.created)
        return found

    def apply(self, folder: Folder) -> None:
        """Make these the settings of a live pool. The gate shuts until the keeper has seen them."""
        state = folder.state
        if state.revision or len(self.present.given()) > 1 or len(self.first.given()) > 1:
            self.write(folder)
            state.paced = self.present.paced
            state.revision += 1
        state.limit, state.created, state.gate = self.present.limit or 0, self.created, 0

    @classmethod
    def read(cls, directory: Directory) -> Settings | None:
        path = f"{directory.path}/{SETTINGS}"
        try:
            title, *lines = directory.read(SETTINGS).decode(errors="replace").split("\n")
        except FileNotFoundError:
            return None
        if title.startswith(_TITLE) and title != f"{_TITLE}{FORMAT}":
            found = "".join(filter(str.isprintable, title.removeprefix(_TITLE)[:9]))
            raise PoolError(f"cannot use {path}: it has format {found}, and we read {FORMAT}")
        try:
            values = dict(line.split("=", 1) for line in lines if line)
            present, first = (
                Terms().but({key: parse(values[side + key]) for key, parse in _PARSERS.items() if side + key in values})
                for side in ("", "first.")
            )
            if present.limit is None or first.limit is None:
                raise ValueError
        except ValueError:
            raise PoolError(f"cannot use {path}: it is damaged; delete it, and create the pool again") from None
        return cls(present, first, values.get("created") == "yes")

    def write(self, directory: Directory, durable: bool = False) -> None:
        lines = [f"{_TITLE}{FORMAT}", f"created={'yes' if self.created else 'no'}"]
        for side, terms in (("", self.present), ("first.", self.first)):
            for key, value in terms.given().items():
                lines.append(f"{side}{key}={','.join(value) if isinstance(value, tuple) else value}")
        directory.replace(SETTINGS, "\n".join([*lines, ""]).encode(), durable)


def check_weight(weight: int, settings: Settings, label: str) -> None:
    """Refuse a weight that no resize back to the first limit would let through."""
    limit, labels = settings.present.limit, settings.present.slots
    if labels and weight > len(set(labels)):
        raise BadValue(f"cannot acquire weight {weight}: {label} has only {len(set(labels))} different labels")
    if 0 < max(limit or 0, settings.first.limit or 0) < weight:
        raise BadValue(f"cannot acquire weight {weight}: the limit of {label} is {limit}")
