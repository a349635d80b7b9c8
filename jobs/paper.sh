#!/usr/bin/env bash
# The paper's whole experiment: collection, sweep, seal and confirmation.
exec "$(dirname "$0")/submit.sh" run experiment=paper "$@"
