#!/usr/bin/env bash
# The paper's trajectories and probe banks, on GPUs.
exec "$(dirname "$0")/submit.sh" collect experiment=paper "$@"
