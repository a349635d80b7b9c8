#!/usr/bin/env bash
# Debates beside a single pass and a vote. Give debate.cases as a path inside this checkout, or a shared one.
exec "$(dirname "$0")/submit.sh" debate "$@"
