#!/bin/sh
# Prints a date such as 2026/12/25 in the form 2026-12-25.
echo "$1" | awk -F/ '{ printf "%s-%s-%s\n", $1, $2, $3 }'
