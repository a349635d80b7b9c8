name: transformers
replicas: null    # actors; null is one for each GPU or, without GPUs, for each node
concurrency: 32   # jobs that one actor runs at once
retry: {attempts: 3, backoff_s: 0.5, max_backoff_s: 10, timeout_s: null}
device: auto      # cuda where the cluster has a GPU, else cpu
dtype: auto       # bfloat16 where the hardware computes in it, else float32
threads: null     # of torch on a CPU; null takes the node's
cache_gb: null    # keys and values, at least one context of them; null is 2 on a CPU, and most of a GPU
