#!/bin/sh
expect() {
    got=$(sh parse_date.sh "$1")
    [ "$got" = "$2" ] || { echo "FAIL $1: got $got, want $2"; exit 1; }
    echo "ok   $1"
}

expect 2026/12/25 2026-12-25
