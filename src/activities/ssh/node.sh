#!/bin/sh
# Runs on the server, as root, and answers in the form that reply.rs reads.
#
#   run SECONDS COMMAND...
#   start DIR SECONDS NEEDS BLOB_PATH BLOB_SIZE TOKEN_PATH COMMAND...
#   poll DIR
#
# The blob comes on standard input, after a line with the token if there is one.
# A job's folder holds "started", made under its lock just before the command
# runs, then "output", and at last "exit". One job runs at a time.
set -u
verb=$1
shift
jobs_kept=20

end() { printf '\nbigfleet-state %s\n' "$*"; }

is_running() { [ -e "$1/started" ] && [ ! -e "$1/exit" ] && ! flock -n -s "$1/lock" true; }

# The shell that would have removed them was killed, or the server restarted. A later job's are its own.
forget_secrets_of_interrupted_job() {
    hook=${dir%.jobs/*}
    exec 9>"$hook.jobs/.lock" && flock 9 || return 0
    for other in "$hook.jobs"/*; do
        if is_running "$other"; then return 0; fi
    done
    rm -rf "$hook.blob" "$hook.token" "$hook".scratch.*
}

report() {
    if [ ! -e "$dir/started" ]; then
        state=$unstarted
    elif is_running "$dir"; then
        state=running
    elif [ -s "$dir/exit" ]; then
        state="exited $(cat "$dir/exit")"
    else
        state=interrupted
        forget_secrets_of_interrupted_job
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

# Leaves what was sent on descriptor 7, in a file with no name, so that nothing stays if we are cut off.
receive() {
    draft=$(mktemp "$jobs/draft.XXXXXX") || exit
    # shellcheck disable=SC2094 # It is read only once it has been written.
    exec 8>"$draft" 7<"$draft" 6<"$draft"
    rm -f "$draft"
    timeout 120 cat >&8
    [ -z "$token" ] || read -r _ <&6
    # A connection that drops looks like the end of the blob.
    [ "$(wc -c <&6)" -eq "$size" ] || { echo "the blob did not arrive whole" >&2; exit 1; }
    exec 8>&- 6<&-
}

# shellcheck disable=SC2012 # We chose these names, and they are plain.
forget_old_jobs() {
    ls -t "$jobs" | tail -n "+$jobs_kept" | while read -r old; do rm -rf "${jobs:?}/$old"; done
    rm -f "$jobs"/*/blob.*
}

# shellcheck disable=SC2016 # It is expanded by the shell that holds the lock.
job='
dir=$1 limit=$2 blob=$3 token=$4
shift 4
[ ! -e "$dir/started" ] || exit
[ -z "$token" ] || { rm -f "$token" && read -r line && echo "$line" >"$token"; } || exit
[ -z "$blob" ] || { rm -f "$blob" && cat >"$blob"; } || { rm -f "$blob" "$token"; exit; }
exec </dev/null
: >"$dir/started" || { rm -f "$blob" "$token"; exit; }
sync "$dir/started" "$dir"
umask 022
timeout -k 10 "$limit" "$@" >"$dir/output" 2>&1
status=$?
[ -z "$blob" ] || rm -rf "$blob" "${blob%.blob}".scratch.*
[ -z "$token" ] || rm -f "$token"
echo "$status" >"$dir/exit.new" && sync "$dir/exit.new"
mv "$dir/exit.new" "$dir/exit"
'

start() {
    limit=$1 needs=$2 blob=$3 size=$4 token=$5 jobs=${dir%/*}
    shift 5
    [ ! -e "$dir/started" ] && { [ -z "$needs" ] || [ -e "$needs" ]; } || return 0
    mkdir -p "$jobs" && umask 077 || exit
    for tool in flock setsid timeout; do
        command -v "$tool" >/dev/null || { echo "$tool is not installed" >&2; exit 1; }
    done
    exec 7</dev/null
    [ -z "$blob" ] || receive
    # Held until this job has started, so that two sessions cannot both find the server free.
    exec 9>"$jobs/.lock" && flock 9 || exit
    for other in "$jobs"/*; do
        if is_running "$other"; then
            unstarted=queued
            return 0
        fi
    done
    [ ! -e "$dir/started" ] || return 0
    forget_old_jobs
    mkdir -p "$dir" || exit
    # -o keeps the lock from any daemon that the command leaves behind.
    setsid -f flock -n -o "$dir/lock" sh -c "$job" job "$dir" "$limit" "$blob" "$token" "$@" \
        <&7 7<&- 9>&- >/dev/null 2>&1
    await "$dir/started" 200
    [ -e "$dir/started" ] || { echo "the job did not start; is the disk full?" >&2; exit 1; }
    exec 9>&-
    await "$dir/exit" 20
}

echo bigfleet-output
unstarted=absent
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
