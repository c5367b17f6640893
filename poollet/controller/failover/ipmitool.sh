#!/bin/sh
# For the fence agents: -E takes the password from the environment, and overrides their -P.
exec ipmitool "$@" -E
