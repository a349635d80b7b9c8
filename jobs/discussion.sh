#!/usr/bin/env bash
# The discussion paper's full design, on GPUs. docs/discussion-tasks.md says where the task files go.
exec "$(dirname "$0")/submit.sh" discuss experiment=discussion "$@"
