#!/bin/sh
# Runs on the server, as root, and answers in the form that reply.rs reads.
#
#   run SECONDS COMMAND...
#   start DIR SECONDS NEEDS BLOB_PATH BLOB_SIZE TOKEN_PATH COMMAND...
#   poll DIR
#
# The blob comes on standard input, after a line with the token if there is one.
# A job's folder holds "started", made under its lock just before the command
# runs, then "output", and at last "exit".
set -u
verb=$1
shift

end() { printf '\nbigfleet-state %s\n' "$*"; }

report() {
    if [ ! -e "$dir/started" ]; then
        state=absent
    elif [ ! -e "$dir/exit" ] && ! flock -n "$dir/lock" true; then
        state=running
    elif [ -s "$dir/exit" ]; then
        state="exited $(cat "$dir/exit")"
    else
        state=interrupted
    fi
    tail -c 6000 "$dir/output" 2>/dev/null
    end "$state"
}

await() {
    ticks=$2
    while [ ! -e "$1" ] && [ "$ticks" -gt 0 ]; do
        sleep 0.05
        ticks=$((ticks - 1))
    done
}

# shellcheck disable=SC2016 # It is expanded by the shell that holds the lock.
job='
dir=$1 limit=$2 draft=$3 blob=$4 token=$5
shift 5
[ ! -e "$dir/started" ] || exit
[ -z "$blob" ] || mv -f "$draft" "$blob" || exit
[ -z "$token" ] || mv -f "$draft.token" "$token" || exit
: >"$dir/started" || exit
sync "$dir/started" "$dir"
umask 022
timeout -k 10 "$limit" "$@" >"$dir/output" 2>&1
status=$?
[ "$status" != 0 ] || [ -z "$blob" ] || rm -f "$blob"
[ -z "$token" ] || rm -f "$token"
echo "$status" >"$dir/exit.new" && sync "$dir/exit.new"
mv "$dir/exit.new" "$dir/exit"
'

start() {
    limit=$1 needs=$2 blob=$3 size=$4 token=$5 draft=
    shift 5
    [ ! -e "$dir/started" ] && { [ -z "$needs" ] || [ -e "$needs" ]; } || return 0
    mkdir -p "${dir%/*}" && umask 077 && mkdir -p "$dir" || exit
    for tool in flock setsid timeout; do
        command -v "$tool" >/dev/null || { echo "$tool is not installed" >&2; exit 1; }
    done
    if [ -n "$blob" ]; then
        draft=$(mktemp "$dir/blob.XXXXXX") || exit
        trap 'rm -f "$draft" "$draft.token"' EXIT
        if [ -n "$token" ]; then
            read -r line && echo "$line" >"$draft.token" || exit
        fi
        # A connection that drops looks like the end of the blob.
        if ! cat >"$draft" || [ "$(wc -c <"$draft")" -ne "$size" ]; then
            echo "the blob did not arrive whole" >&2
            exit 1
        fi
    fi
    # -o keeps the lock from any daemon that the command leaves behind.
    setsid -f flock -n -o "$dir/lock" sh -c "$job" job "$dir" "$limit" "$draft" "$blob" "$token" "$@" \
        </dev/null >/dev/null 2>&1
    await "$dir/started" 200
    [ -e "$dir/started" ] || { echo "the job did not start; is the disk full?" >&2; exit 1; }
    await "$dir/exit" 20
}

echo bigfleet-output
case $verb in
run)
    timeout -k 2 "$@" </dev/null
    end exited $?
    ;;
start)
    dir=$1
    shift
    start "$@"
    report
    ;;
poll)
    dir=$1
    report
    ;;
esac
