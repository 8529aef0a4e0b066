"""Running a bash command line, without bash where the job could not tell the difference."""

from __future__ import annotations

import os

from . import child
from .launch import is_exported_function, start_argv

_PLAIN = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+.,/:=@% "
# Bash's builtins and keywords, some of which are also programs that behave differently.
_BASH_WORDS = frozenset(
    b""". : alias bg bind break builtin caller case cd command compgen complete compopt continue coproc declare
    dirs disown do done echo elif else enable esac eval exec exit export false fc fg fi for function getopts
    hash help history if in jobs kill let local logout mapfile popd printf pushd pwd read readarray readonly
    return select set shift shopt source suspend test then time times trap true type typeset ulimit umask
    unalias unset until wait while""".split()
)
_CHANGE_BASH = (b"BASH_ENV", b"SHELLOPTS", b"BASHOPTS", b"EXECIGNORE", b"POSIXLY_CORRECT")


def _program(word: bytes, env: dict[bytes, bytes]) -> bytes | None:
    if word in _BASH_WORDS or b"=" in word or word.startswith(b"%") or is_exported_function(word, env):
        return None
    if b"/" in word:
        return word
    for folder in env.get(b"PATH", b"").split(b":"):
        if not folder.startswith(b"/"):
            return None
        path = os.path.join(folder, word)
        if os.access(path, os.X_OK) and os.path.isfile(path):
            return path
    return None


def _working_folder(env: dict[bytes, bytes]) -> bytes:
    named = env.get(b"PWD", b"")
    real = os.getcwdb()
    try:
        return named if named != real and named[:1] == b"/" and os.path.samefile(named, b".") else real
    except OSError:
        return real


def start_line(line: bytes, env: dict[bytes, bytes], fds: dict[int, int]) -> int:
    words = [] if line.translate(None, _PLAIN) or not env.keys().isdisjoint(_CHANGE_BASH) else line.split()
    if words and (program := _program(words[0], env)):
        try:
            as_from_bash = {b"SHLVL": b"0", **env, b"_": program, b"PWD": _working_folder(env)}
            return child.spawn(program, words, as_from_bash, fds)
        except OSError as error:  # bash says what is wrong, or runs a script that has no #! line
            if child.is_shortage(error):
                raise
    return start_argv([b"bash", b"-c", b"--", line], env, fds)
