#!/bin/sh
# Usage: janitor.sh DIRECTORY SIGNAL
# Waits for its input to close, which happens however the test process ends.
# Then ends the process group recorded in DIRECTORY and removes DIRECTORY.
read -r _

if read -r pid <"$1/pid"; then
    kill -s "$2" -- "-$pid"
    tries=0
    while [ "$tries" -lt 20 ] && kill -s CONT -- "-$pid"; do
        tries=$((tries + 1))
        sleep 0.1
    done
    [ "$tries" -lt 20 ] || kill -s KILL -- "-$pid"
fi

# A server's dying children can still add a file while the directory is being emptied.
rm -rf -- "$1" || { sleep 1 && rm -rf -- "$1"; }
