"""The completion scripts, made from the tables of commands and options."""

from __future__ import annotations

from ..errors import BadValue
from ..store import places
from . import commands
from .options import Command, Option
from .terminal import say

_BASH = """\
_fifopool() {
    local word=${COMP_WORDS[COMP_CWORD]} options valued kind at count=0 wanted='' choices=''
    COMPREPLY=()
    case $((COMP_CWORD > 1)):${COMP_WORDS[1]} in
    0:*) options='--help --version' kind=subcommand ;;
%(cases)s
    *) return 0 ;;
    esac
    for ((at = 2; at < COMP_CWORD; at++)); do
        if [[ ${COMP_WORDS[at]} == = ]]; then # bash splits --pool=db into three words
            continue
        elif [[ $wanted ]]; then
            wanted=
        elif [[ ${COMP_WORDS[at]} == -- ]]; then
            options=
        elif [[ $options && ${COMP_WORDS[at]} == -* ]]; then
            [[ " $valued " != *" ${COMP_WORDS[at]} "* ]] || wanted=${COMP_WORDS[at]}
        else
            count=$((count + 1))
            [[ $kind != command ]] || options=
        fi
    done
    [[ $word != = ]] || word=
    case $wanted in
%(values)s
    ?*) kind=none ;;
    *)
        if [[ $word == -* && $options ]]; then
            kind=option
        elif [[ $kind == command ]]; then
            [[ $count == 0 && $word != */* ]] || kind='file'
        elif ((count)); then
            kind=none
        fi
        ;;
    esac
    case $kind in
    file) compopt -o default 2>/dev/null ;;
    command) mapfile -t COMPREPLY < <(compgen -c -- "$word") ;;
    group) mapfile -t COMPREPLY < <(compgen -g -- "$word") ;;
    subcommand) choices='%(commands)s' ;;
    option) choices=$options ;;
    pool) choices=$(fifopool _names 2>/dev/null) ;;
    shell) choices='bash zsh' ;;
    esac
    [[ ! $choices ]] || mapfile -t COMPREPLY < <(IFS=$' \\n' compgen -W "$choices" -- "$word")
    return 0
}
complete -F _fifopool fifopool"""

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
    "command": "'(-)1:command:{[[ $PREFIX == */* ]] && _files || _command_names -e}' '*::arguments:_files'",
    "pool": "'1:pool:_fifopool_pools'",
    "shell": "'1:shell:(bash zsh)'",
    "none": "",
}
_ZSH_VALUES = {"pool": "_fifopool_pools", "group": "_groups", "file": "_files", "none": " "}
_VALUES = {"NAME": "pool", "GROUP": "group", "FILE": "file", "DIR": "file"}  # by their name in the help


def _arguments(command: type[Command]) -> str:
    """What the first word that is no option stands for, going by the usage line."""
    for word, kind in ("CMD", "command"), ("NAME", "pool"), ("zsh", "shell"):
        if word in command.usage:
            return kind
    return "none"


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "'\\''") + "'"


def _bash() -> str:
    cases = []
    by_kind: dict[str, set[str]] = {kind: set() for kind in _VALUES.values()}
    for name, command in commands.public().items():
        options = command.options().values()
        every = " ".join(word for option in options for word in option.names)
        valued = " ".join(word for option in options if option.value_name for word in option.names)
        cases.append(f"    1:{name}) options='{every}' valued='{valued}' kind='{_arguments(command)}' ;;")
        for option in options:
            if option.value_name in _VALUES:
                by_kind[_VALUES[option.value_name]].update(option.names)
    values = [f"    {' | '.join(sorted(names))}) kind='{kind}' ;;" for kind, names in by_kind.items()]
    return _BASH % {"commands": " ".join(commands.public()), "cases": "\n".join(cases), "values": "\n".join(values)}


def _zsh_option(option: Option, name: str) -> str:
    """As `_arguments` takes it: (its other spellings)NAME[its help]:its value:how to complete that."""
    text = option.text.replace("\\", "\\\\").replace("[", "\\[").replace("]", "\\]")
    start = f"({' '.join(option.names)}){name}"
    if not option.value_name:
        return _quoted(f"{start}[{text}]")
    attached = "=" if name.startswith("--") else "+"
    action = _ZSH_VALUES[_VALUES.get(option.value_name, "none")]
    return _quoted(f"{start}{attached}[{text}]:{option.value_name.replace(':', '')}:{action}")


def _zsh() -> str:
    cases = []
    for name, command in commands.public().items():
        specs = [_zsh_option(option, word) for option in command.options().values() for word in option.names]
        arguments = " \\\n        ".join([*specs, _ZSH_ARGUMENTS[_arguments(command)]])
        cases.append(f"    {name}) _arguments -S {arguments} ;;")
    names = " ".join(_quoted(f"{name}:{commands.TABLE[name][1]}") for name in commands.public())
    return _ZSH % {"commands": names, "cases": "\n".join(cases)}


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


class NamesCommand(Command):
    usage = "_names"
    about = "Print the names of the pools, for completion.\n\nexamples:"

    def main(self) -> int:
        say("\n".join(places.names()))
        return 0


COMMANDS = {"completion": CompletionCommand, "_names": NamesCommand}
