#!/bin/sh
# For the fence agents: runs the program without the options whose values are in snmp.conf.
left=$#
while [ "$left" -gt 0 ]; do
    if [ "$left" -gt 1 ] && [ "$2" = in-snmp.conf ]; then
        shift 2
        left=$((left - 2))
    else
        set -- "$@" "$1"
        shift
        left=$((left - 1))
    fi
done
exec "$@"
