# shellcheck shell=bash disable=SC2034,SC2154 # the parts of fifopool.sh share their variables
# The shell's descriptors in a pool. Python finds the pool and opens them; only a missing keeper needs it again.

# Reads what `fifopool _open` has printed.
_fifopool_connect() {
    local _fifopool_name _fifopool_from _fifopool_ok=0
    local -a _fifopool_fds
    for _fifopool_name in interpreter folder reference scratch identity lenders default_priority unseen from; do
        IFS='' builtin read -r "_fifopool_$_fifopool_name"
    done
    IFS=' ' builtin read -r -a _fifopool_fds
    _fifopool_shell=$$ _fifopool_owner=$BASHPID _fifopool_id=${_fifopool_folder##*/} _fifopool_optioned=1
    _fifopool_held=() _fifopool_outer=() _fifopool_holding=0 _fifopool_files='' _fifopool_no_writer=''
    # In a group's folder a ticket's path may be a link, and `<>` would create a file where it points.
    [[ $_fifopool_unseen != group ]] || _fifopool_no_writer=/dev/null
    builtin printf -v _fifopool_script %.100s "${0//$'\n'/ }"
    exec {_fifopool_pipe}<>"$_fifopool_from/${_fifopool_fds[0]}" {_fifopool_requests}<>"$_fifopool_from/${_fifopool_fds[1]}" &&
        _fifopool_open_reader _fifopool_presence "$_fifopool_from/${_fifopool_fds[2]}" &&
        _fifopool_open_reader _fifopool_stock "$_fifopool_from/${_fifopool_fds[3]}" &&
        _fifopool_open_tally "$_fifopool_from/${_fifopool_fds[4]}" "$_fifopool_from/${_fifopool_fds[5]}" || _fifopool_ok=1
    builtin echo 1<>"$_fifopool_from/${_fifopool_fds[6]}"
    _fifopool_address=$_fifopool_folder/pipe
    if [[ ! -e $_fifopool_address ]]; then # a script's own pipe
        _fifopool_address=/proc/$BASHPID/fd/${_fifopool_pipe-}
        : "${_fifopool_reference:=$_fifopool_address}"
    fi
    return "$_fifopool_ok"
}

# _fifopool_open_reader VARIABLE FIFO: with no writer of ours, a read ends once the others are gone.
_fifopool_open_reader() {
    local _fifopool_writer _fifopool_reader
    exec {_fifopool_writer}<>"$2" || return
    exec {_fifopool_reader}<"/dev/fd/$_fifopool_writer" {_fifopool_writer}>&- || return
    builtin printf -v "$1" %s "$_fifopool_reader"
}

# Closes the descriptors that these variables name. 254 stands for none, and can be closed again.
_fifopool_drop() {
    local _fifopool_name _fifopool_fd
    for _fifopool_name; do
        _fifopool_fd=${!_fifopool_name-254}
        exec {_fifopool_fd}>&-
        builtin printf -v "$_fifopool_name" 254
    done
}

_fifopool_error() {
    builtin printf 'fifopool: %s\n' "$1" >&2
    return 125
}

_fifopool_gone() {
    [[ $_fifopool_folder ]] || _fifopool_error "no pool is open: call fifopool_open first, and check its status" || return
    _fifopool_error "cannot use the pool: it was removed, or its folder ${_fifopool_folder%/*} was deleted"
}

# Starts the keeper if it is missing, or says why the pool cannot be used.
_fifopool_check() {
    [[ $_fifopool_folder && -e $_fifopool_folder/state ]] || _fifopool_gone || return
    [[ -e /dev/fd/$_fifopool_stock && -e /dev/fd/$_fifopool_requests ]] ||
        _fifopool_error "cannot reach the pool's keeper: the script has closed one of the helper's descriptors" || return
    (_fifopool_python _check "$_fifopool_address")
}

# The package needs only the standard library, so any recent Python will do. Prefer the one it was installed for.
_fifopool_find_python() {
    local _fifopool_top=${_fifopool_source%/*}/.. _fifopool_lib _fifopool_line=''
    _fifopool_main=$_fifopool_top/__main__.py
    [[ -e $_fifopool_main ]] || _fifopool_main=$_fifopool_top/fifopool/__main__.py
    _fifopool_lib=${_fifopool_top%/*-packages/*}
    if [[ -r ${_fifopool_lib%/lib*/*}/bin/fifopool ]]; then
        IFS='' builtin read -r _fifopool_line <"${_fifopool_lib%/lib*/*}/bin/fifopool" || :
    fi
    [[ ${_fifopool_line##*/} == p[y]* ]] || _fifopool_line=''
    for _fifopool_interpreter in "${_fifopool_line#\#!}" "${_fifopool_lib%/lib*/*}/bin/${_fifopool_lib##*/}" \
        "$_fifopool_top/.venv/bin/python3" python3; do
        if [[ -f $_fifopool_interpreter && -x $_fifopool_interpreter ]]; then break; fi
    done
    _fifopool_interpreter=${FIFOPOOL_PYTHON:-$_fifopool_interpreter}
    [[ ! ${FIFOPOOL_PYTHON-} ]] || "$FIFOPOOL_PYTHON" -ISc '' </dev/null 2>/dev/null ||
        _fifopool_interpreter=_fifopool_no_python
}

# For a subshell. Python must not see this shell's own fifopool_acquire as a job to borrow from.
_fifopool_python() {
    [[ $_fifopool_interpreter != _fifopool_no_python ]] ||
        _fifopool_error "cannot run FIFOPOOL_PYTHON=${FIFOPOOL_PYTHON@Q}: it is not a working Python" || return
    FIFOPOOL=${_fifopool_outer[0]-${FIFOPOOL-}} FIFOPOOL_HOLDS=${_fifopool_outer[1]-${FIFOPOOL_HOLDS-}} \
        exec "$_fifopool_interpreter" -IS "$_fifopool_main" "$@" </dev/null
}
