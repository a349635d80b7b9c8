#!/usr/bin/env bash
# Run one unsettled command as a Ray job: submit.sh COMMAND [KEY=VALUE ...]
# STORAGE_ROOT is a path that every node shares, or an s3:// URI. RAY_API_SERVER_ADDRESS is the cluster's dashboard.
set -euo pipefail
cd "$(dirname "$0")/.."

exec ray job submit \
  --address "${RAY_API_SERVER_ADDRESS:-http://127.0.0.1:8265}" \
  --runtime-env "${RUNTIME_ENV:-jobs/runtime_env.yaml}" \
  --working-dir . \
  -- python -m unsettled "$@" "storage.root=${STORAGE_ROOT:?set it to a path that every node shares, or an s3:// URI}"
