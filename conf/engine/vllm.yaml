name: vllm
replicas: null    # actors; null is as many as the cluster's GPUs hold, autoscaled ones included
concurrency: 32   # jobs that one actor runs at once
retry: {attempts: 3, backoff_s: 0.5, max_backoff_s: 10, timeout_s: null}
device: cuda      # cpu for a CPU build of vLLM
dtype: auto
block_size: 16    # the cache reuses whole blocks, so small ones make probes cheap
arguments: {}     # further AsyncEngineArgs, such as +engine.arguments.gpu_memory_utilization=0.8
