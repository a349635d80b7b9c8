#!/usr/bin/env bash
# Replay every rule on the paper's train and dev splits.
exec "$(dirname "$0")/submit.sh" sweep experiment=paper "$@"
