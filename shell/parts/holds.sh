# shellcheck shell=bash disable=SC2034,SC2154 # the parts of fifopool.sh share their variables
# Taking and giving back tokens, with the notes that docs/protocol.md explains.
# A plain hold needs only builtins. Weights, slots and loans are left to Python.

_fifopool_name_record() {
    _fifopool_again='' _fifopool_id=b$BASHPID-${_fifopool_salt-}$SECONDS-$((_fifopool_serial += 1))
    _fifopool_record=$_fifopool_life/holds/$_fifopool_id
    [[ $_fifopool_life && -d $_fifopool_life ]] || _fifopool_gone
}

# Gets a token for the record on 252. On failure, _fifopool_again says whether to try a new record.
_fifopool_take() {
    # Never `read -t`: at the deadline it can lose the byte.
    if [[ $_fifopool_ask ]] || ! printf W >&252; then
        _fifopool_grant
    elif TMOUT='' read -r -N1 -u254 _fifopool_byte 254<&"$_fifopool_pipe" &&
        [[ $_fifopool_byte == $'\n' ]] && printf H >&252 && [[ -e $_fifopool_life/open ]]; then
        _fifopool_holds=$_fifopool_life_id,$_fifopool_id,1,$_fifopool_id${FIFOPOOL_HOLDS:+ $FIFOPOOL_HOLDS}
    else
        _fifopool_decline
    fi
}

# What was read may not be used: the pool is shrinking or has ended, its keeper is gone, or the byte is a stray.
_fifopool_decline() {
    if ! true 2>&- 254<&"$_fifopool_pipe"; then
        printf D >&252
        _fifopool_error "cannot read the pool's pipe: its descriptor was closed, or \`ulimit -n\` was lowered" || return
    elif [[ $_fifopool_byte != $'\n' ]]; then
        printf D >&252
        [[ $_fifopool_byte && -e $_fifopool_life/state ]] || (_fifopool_python check $$ "$_fifopool_address") || return
    elif [[ -e $_fifopool_life/state ]]; then
        printf L >&252
    else
        _fifopool_give_back
    fi
    _fifopool_again=1
    return 1
}

# Python acquires, and lends what it got to our record.
_fifopool_grant() {
    local self=$BASHPID answer
    { [[ $_fifopool_ask ]] && printf B >&252; } ||
        _fifopool_error "cannot note a token in $_fifopool_life/holds: the job does not run" || return
    answer=$(_fifopool_python grant "$self" "$_fifopool_address" "$_fifopool_id" --weight "$_fifopool_weight" \
        ${_fifopool_var:+"--slot-var=$_fifopool_var"}) || return
    _fifopool_var=${_fifopool_var:+$_fifopool_var=${answer%%$'\n'*}} _fifopool_holds=${answer#*$'\n'}
}

_fifopool_give_back() {
    printf R >&252 || return 0
    if [[ $_fifopool_ask || -L $_fifopool_life/loans/$_fifopool_id ]]; then
        _fifopool_leave
    else
        echo 1<>"/dev/fd/$_fifopool_pipe" && printf D >&252
    fi
}

# The keeper does the rest, once no child has the token. Closing the record wakes it.
_fifopool_leave() {
    printf L >&252
    : >>/dev/fd/252
}

# A shell that read again at once would take back the token that a waiter was just woken for.
_fifopool_hand_over() {
    if [[ ! $_fifopool_ask ]] && read -r -t 0 -u "$_fifopool_pipe"; then (:); fi
}
