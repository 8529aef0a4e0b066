"""The completion scripts and the man page, made from the tables of commands and options."""

from __future__ import annotations

from .. import __version__
from ..errors import BadValue
from ..store import places
from . import commands
from .options import Command, Option
from .terminal import say

_BASH = """\
_fifopool() {
    local word=${COMP_WORDS[COMP_CWORD]} options valued arguments at count=0 wanted=
    COMPREPLY=()
    if ((COMP_CWORD == 1)); then
        mapfile -t COMPREPLY < <(compgen -W '%(commands)s' -- "$word")
        return
    fi
    case ${COMP_WORDS[1]} in
%(cases)s
    *) return ;;
    esac
    for ((at = 2; at < COMP_CWORD; at++)); do
        if [[ ${COMP_WORDS[at]} == = ]]; then
            continue
        elif [[ $wanted ]]; then
            wanted=
        elif [[ ${COMP_WORDS[at]} == -- ]]; then
            options=
        elif [[ $options && ${COMP_WORDS[at]} == -* ]]; then
            [[ " $valued " != *" ${COMP_WORDS[at]} "* ]] || wanted=${COMP_WORDS[at]}
        else
            count=$((count + 1))
            [[ $arguments != command ]] || options=
        fi
    done
    [[ $word != = ]] || word=
    case $wanted in
    -p | --pool) arguments=pool count=0 ;;
    --group) arguments=group count=0 ;;
    ?*) return ;;
    *) [[ $word != -* || ! $options ]] || arguments=option count=0 ;;
    esac
    ((count == 0)) || return 0
    case $arguments in
    option) mapfile -t COMPREPLY < <(compgen -W "$options" -- "$word") ;;
    pool) mapfile -t COMPREPLY < <(compgen -W "$(fifopool _names 2>/dev/null)" -- "$word") ;;
    group) mapfile -t COMPREPLY < <(compgen -g -- "$word") ;;
    command) [[ $word == */* ]] || mapfile -t COMPREPLY < <(compgen -c -- "$word") ;;
    shell) mapfile -t COMPREPLY < <(compgen -W 'bash zsh' -- "$word") ;;
    esac
}
complete -o default -F _fifopool fifopool"""

_ZSH = """\
#compdef fifopool
_fifopool_pools() {
    local -a names=(${(f)"$(fifopool _names 2>/dev/null)"})
    _describe pool names
}
_fifopool() {
    local -a known=(%(commands)s)
    if ((CURRENT == 2)); then
        _describe command known
        return
    fi
    shift words
    ((CURRENT--))
    case $words[1] in
%(cases)s
    esac
}
if [[ $funcstack[1] == _fifopool ]]; then _fifopool "$@"; else compdef _fifopool fifopool; fi"""

_ZSH_ARGUMENTS = {
    "command": "'(-)1:command:_command_names -e' '*::arguments:_default'",
    "pool": "'1:pool:_fifopool_pools' '*:value: '",
    "shell": "'1:shell:(bash zsh)'",
    "": "",
}
_ZSH_VALUES = {"--pool": "_fifopool_pools", "--group": "_groups"}

_ENVIRONMENT = {
    "FIFOPOOL_DIR": "The folder of the pools, in place of those in /tmp, ~/.local/state and /var/lib.",
    "FIFOPOOL, FIFOPOOL_HOLDS": "A job's pool, and the holds that it may borrow. Keep them in its environment.",
    "FIFOPOOL_PYTHON": "The Python that the bash helper uses.",
}


def _public() -> dict[str, type[Command]]:
    return {name: commands.load(name) for name, (_, text) in commands.TABLE.items() if text}


def _arguments(command: type[Command]) -> str:
    return next(
        (kind for word, kind in (("CMD", "command"), ("NAME", "pool"), ("zsh", "shell")) if word in command.usage), ""
    )


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "'\\''") + "'"


def _bash() -> str:
    cases = []
    for name, command in _public().items():
        options = command.options().values()
        every = " ".join(word for option in options for word in option.names)
        valued = " ".join(word for option in options if option.value_name for word in option.names)
        cases.append(f"    {name}) options='{every}' valued='{valued}' arguments='{_arguments(command)}' ;;")
    return _BASH % {"commands": " ".join(_public()), "cases": "\n".join(cases)}


def _zsh_option(option: Option, name: str) -> str:
    text = option.text.replace("\\", "\\\\").replace("[", "\\[").replace("]", "\\]")
    if not option.value_name:
        return _quoted(f"{name}[{text}]")
    action = _ZSH_VALUES.get(option.names[-1], "_files" if option.value_name in ("FILE", "DIR") else " ")
    return _quoted(
        f"{name}{'=' if name.startswith('--') else '+'}[{text}]:{option.value_name.replace(':', '')}:{action}"
    )


def _zsh() -> str:
    cases = []
    for name, command in _public().items():
        specs = [_zsh_option(option, word) for option in command.options().values() for word in option.names]
        cases.append(
            f"    {name}) _arguments -S " + " \\\n        ".join([*specs, _ZSH_ARGUMENTS[_arguments(command)]]) + " ;;"
        )
    names = " ".join(_quoted(f"{name}:{commands.TABLE[name][1]}") for name in _public())
    return _ZSH % {"commands": names, "cases": "\n".join(cases)}


def _roff(text: str) -> str:
    escaped = text.replace("\\", "\\e").replace("-", "\\-").replace("'", "\\(aq").replace("`", "\\(ga")
    return "\n".join(f"\\&{line}" for line in escaped.split("\n"))


def man_page() -> str:
    lines = [f'.TH FIFOPOOL 1 "" "fifopool {__version__}"', ".nh", ".ad l", ".SH NAME"]
    lines += [f"fifopool \\- {commands.ABOUT[0].lower()}{commands.ABOUT[1:-1]}"]
    lines += [".SH SYNOPSIS", ".B fifopool", ".I COMMAND", "[options]", ".SH COMMANDS"]
    for command in _public().values():
        about, _, examples = command.about.strip("\n").partition("\n\nexamples:\n")
        lines += [".SS", _roff(f"fifopool {command.usage}"), *(f".PP\n{_roff(part)}" for part in about.split("\n\n"))]
        for option in command.options().values():
            lines += [".TP", f"\\fB{_roff(option.spelling)}\\fR", _roff(option.text)] * (option.names[-1] != "--help")
        lines += [".PP", ".nf", _roff(examples), ".fi"]
    lines.append(".SH ENVIRONMENT")
    for name, text in _ENVIRONMENT.items():
        lines += [".TP", f"\\fB{name}\\fR", _roff(text)]
    return "\n".join([*lines, ".SH SEE ALSO", "flock(1), xargs(1), parallel(1)"])


class CompletionCommand(Command):
    usage = "completion bash|zsh"
    about = """
Print the script that completes commands, options and the names of pools.

examples:
  source <(fifopool completion bash)
  fifopool completion zsh > ~/.zfunc/_fifopool
"""
    counts = range(1, 2)

    def main(self) -> int:
        if self.words[0] not in ("bash", "zsh"):
            raise BadValue(f"bad shell {self.words[0]!r}: it must be bash or zsh")
        say(_bash() if self.words[0] == "bash" else _zsh())
        return 0


class ManCommand(Command):
    usage = "man"
    about = """
Print the source of the man page, which an install also puts in share/man.

examples:
  fifopool man | man -l -
"""
    counts = range(1)

    def main(self) -> int:
        say(man_page())
        return 0


class NamesCommand(Command):
    usage = "_names"
    about = "Print the names of the pools, for completion.\n\nexamples:"

    def main(self) -> int:
        say("\n".join(places.names()))
        return 0


COMMANDS = {"completion": CompletionCommand, "man": ManCommand, "_names": NamesCommand}
