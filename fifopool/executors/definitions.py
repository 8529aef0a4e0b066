"""Noticing that the program's code has changed since its workers were forked, as it does in a notebook.

A task names its function, and a worker looks that name up in its own copy of the program.
"""

from __future__ import annotations

import sys
from operator import is_
from types import FunctionType, ModuleType
from typing import Any

_Watch = tuple[int, list[Any], list[Any], list[Any]]


def _text(value: object, attribute: str) -> str:
    try:
        text = getattr(value, attribute, "")
    except Exception:  # a proxy may do anything here
        return ""
    return text if isinstance(text, str) else ""


class Definitions:
    """The functions and classes of `__main__`, and the modules that it uses, as of now."""

    def __init__(self) -> None:
        self._main = vars(sys.modules["__main__"])
        self._names = set(self._main)
        self._code, self._watch = self._scan()

    def _scan(self) -> tuple[dict[str, object], _Watch]:
        """What stands for each name's code, and the bindings whose change calls for another scan."""
        main, size = self._main, len(self._main)
        code: dict[str, object] = {}
        watched: dict[str, tuple[dict[str, Any], str, object]] = {}
        for name, value in list(main.items()):
            module = value if issubclass(type(value), ModuleType) else None
            if callable(value) and (own_name := _text(value, "__qualname__")):
                watched[name] = main, name, value
                if (home := _text(value, "__module__")) != "__main__":
                    module = sys.modules.get(home)
                elif name == own_name or main.get(own_name) is not value:  # and not just a variable that holds it
                    # A `def` in a loop makes a new function each time, but no new code.
                    code[name] = value.__code__ if type(value) is FunctionType and not value.__closure__ else value
            if type(module) is ModuleType:  # reloading it gives it a new spec
                key = f"module {_text(module, '__name__')}"
                code[key] = spec = vars(module).get("__spec__")
                watched[key] = vars(module), "__spec__", spec
        spaces, keys, values = ([each[part] for each in watched.values()] for part in range(3))
        return code, (size, spaces, keys, values)

    def changed(self) -> bool:
        size, spaces, keys, values = self._watch
        if len(self._main) == size and all(map(is_, map(dict.get, spaces, keys), values)):
            return False
        now, watch = self._scan()
        # In a script, something new is most often a callback, and not worth the workers' state.
        interactive = "__file__" not in self._main
        for name, code in now.items():
            if self._code[name] is not code if name in self._code else interactive or name in self._names:
                return True
        self._watch = watch
        return False
