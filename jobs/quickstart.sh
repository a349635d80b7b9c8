#!/usr/bin/env bash
# The quick start on a cluster: a check that needs no GPU.
exec "$(dirname "$0")/submit.sh" run "$@"
