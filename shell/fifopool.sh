# shellcheck shell=bash disable=SC2154 # the parts share their variables
# fifopool's helper for bash 4.4 and later:   source "$(fifopool shell-path)"
# docs/bash.md is the manual, and docs/protocol.md explains tickets.
#
# Three fixed descriptors are set for the length of one command, so that bash closes them even when Ctrl-C
# cuts a function short: 252 is the job's ticket; 253 is the "busy" pipe, whose last close ends fifopool_wait;
# 254 is a writer of the ticket for an instant, without which opening it would block while there is no keeper.
#
# Every name here starts with _fifopool_, locals too, as a script may have made any other read-only.
# And `builtin` goes before each command that a script may have replaced with a function.

case ${BASH_VERSION-} in
'' | [123].* | 4.[0123].*) echo 'fifopool: cannot load the helper: it needs bash 4.4 or later' >&2 && return 125 ;;
esac
_fifopool_source=${BASH_SOURCE[0]}
[[ $_fifopool_source == /* ]] || _fifopool_source=$PWD/$_fifopool_source
[[ ! -L $_fifopool_source ]] || _fifopool_source=$(readlink -f -- "$_fifopool_source")
: "${_fifopool_folder=}"
# shellcheck source=shell/parts/connection.sh
source "${_fifopool_source%/*}/parts/connection.sh" || return 125
# shellcheck source=shell/parts/requests.sh
source "${_fifopool_source%/*}/parts/requests.sh" || return 125
# shellcheck source=shell/parts/jobs.sh
source "${_fifopool_source%/*}/parts/jobs.sh" || return 125
# shellcheck source=shell/parts/tally.sh
source "${_fifopool_source%/*}/parts/tally.sh" || return 125

# fifopool_open [-j LIMIT] [SETTINGS] [NAME]
fifopool_open() {
    local _fifopool_answer
    _fifopool_find_python
    _fifopool_answer=$(_fifopool_python _open "$@") || _fifopool_answer=
    fifopool_close
    [[ $_fifopool_answer ]] || return 125
    _fifopool_connect <<<"$_fifopool_answer" && return
    _fifopool_folder=
    _fifopool_error "cannot join the pool: descriptors have run out, or /proc is not mounted"
}

# fifopool_spawn [OPTIONS] CMD...
fifopool_spawn() {
    if [[ ${_fifopool_spawner-} != "$BASHPID" || ${1--} == -* || $_fifopool_optioned ]]; then
        { _fifopool_enlist && _fifopool_options "$@"; } || _fifopool_never_ran 125 || return
        shift "$_fifopool_skip"
    fi
    while _fifopool_take_ticket; do
        if _fifopool_ask more=1; then
            if builtin echo "1 $_fifopool_tag" >&"$_fifopool_tally"; then
                _fifopool_wrap "$@" </dev/null &
                _fifopool_pids+=("$!")
                ((--_fifopool_until_reap)) || _fifopool_reap
                return 0
            fi 253>>"/dev/fd/$_fifopool_busy"
        fi 254<>"${_fifopool_no_writer:-$_fifopool_path}" 252<"$_fifopool_path"
        _fifopool_may_retry || break
    done
    _fifopool_never_ran "$_fifopool_failure"
}

# fifopool_run [OPTIONS] CMD...
fifopool_run() {
    local - _fifopool_errexit=${-//[^e]/}
    set +e
    _fifopool_options "$@" || return
    shift "$_fifopool_skip"
    while _fifopool_take_ticket; do
        if _fifopool_ask ''; then
            # shellcheck disable=SC2016 # see _fifopool_wrap for the eval
            builtin eval '([[ ! $_fifopool_errexit ]] || set -e; _fifopool_job "$@")'
            _fifopool_status=$? _fifopool_signal=
            _fifopool_report
            return "$_fifopool_status"
        fi 254<>"${_fifopool_no_writer:-$_fifopool_path}" 252<"$_fifopool_path"
        _fifopool_may_retry || break
    done
    return $(($? > 128 ? $? : _fifopool_failure)) # Ctrl-Z breaks out of loops; the stopped job still has its ticket
}

# fifopool_acquire [OPTIONS]
fifopool_acquire() {
    local _fifopool_fd
    _fifopool_options "$@" fifopool_acquire || return
    (($# == _fifopool_skip)) || _fifopool_error "fifopool_acquire takes no command: use fifopool_run" || return
    while _fifopool_take_ticket; do
        if _fifopool_ask "job=$BASHPID" && exec {_fifopool_fd}<&252; then
            _fifopool_held+=("$_fifopool_fd $BASHPID $_fifopool_ticket ${_fifopool_weight/all/1}")
            _fifopool_outer+=("${FIFOPOOL-}" "${FIFOPOOL_HOLDS-}")
            _fifopool_holding=$((_fifopool_holding + ${_fifopool_weight/all/1})) _fifopool_optioned=1
            _fifopool_export
            return 0
        fi 254<>"${_fifopool_no_writer:-$_fifopool_path}" 252<"$_fifopool_path"
        _fifopool_may_retry || break
    done
    return "$_fifopool_failure"
}

fifopool_release() {
    local _fifopool_fd _fifopool_pid _fifopool_name _fifopool_count
    if [[ ${_fifopool_shell-} != "$$" ]] || ((${#_fifopool_held[@]} == 0)); then
        _fifopool_error "cannot release: this shell holds no token" || return
    fi
    IFS=' ' builtin read -r _fifopool_fd _fifopool_pid _fifopool_name _fifopool_count <<<"${_fifopool_held[-1]}"
    if [[ $_fifopool_pid == "$BASHPID" ]]; then # a subshell never releases its parent's token
        builtin echo "exit $_fifopool_name" >&"$_fifopool_requests"
    fi
    exec {_fifopool_fd}<&-
    _fifopool_holding=$((_fifopool_holding - _fifopool_count)) _fifopool_optioned=1
    FIFOPOOL=${_fifopool_outer[-2]} FIFOPOOL_HOLDS=${_fifopool_outer[-1]}
    [[ $FIFOPOOL ]] || unset FIFOPOOL
    [[ $FIFOPOOL_HOLDS ]] || unset FIFOPOOL_HOLDS
    unset '_fifopool_held[-1]' '_fifopool_outer[-1]' '_fifopool_outer[-1]'
}

fifopool_wait() {
    local _fifopool_failed=${_fifopool_unrecorded-0}
    _fifopool_await_spawners
    if [[ ! ${_fifopool_attached-} && ! ${_fifopool_unrecorded-} ]]; then
        # Inside a job, only a first spawn makes the tally, and that may have been in a subshell.
        if [[ $_fifopool_folder && ! -e $_fifopool_files.busy && -e $_fifopool_folder/state ]]; then return 0; fi
        _fifopool_attach || return
    fi
    if [[ ${_fifopool_attached-} ]]; then
        while builtin read -r -u "$_fifopool_busy" _ || (($? > 128)); do :; done
        _fifopool_collect
        _fifopool_reap
    fi
    unset _fifopool_unrecorded
    return $((_fifopool_failed > 101 ? 101 : _fifopool_failed))
}

fifopool_close() {
    local _fifopool_failed=0
    if [[ ${_fifopool_shell-} != "$$" ]]; then
        _fifopool_attached='' _fifopool_spawner='' _fifopool_folder=''
        return 0
    fi
    while ((${#_fifopool_held[@]})); do fifopool_release; done
    if [[ $_fifopool_owner == "$BASHPID" && $_fifopool_attached ]]; then
        _fifopool_count "$_fifopool_tallied" _fifopool_balances
    fi
    _fifopool_drop _fifopool_pipe _fifopool_requests _fifopool_stock _fifopool_presence
    ((_fifopool_failed)) || _fifopool_detach # jobs that still run or have failed remain for fifopool_wait to report
    _fifopool_folder='' _fifopool_spawner=''
}
