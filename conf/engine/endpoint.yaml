name: endpoint
replicas: null    # actors; null is one
concurrency: 16   # jobs that one actor runs at once
retry: {attempts: 4, backoff_s: 1, max_backoff_s: 60, timeout_s: 600}  # for a reply; with server: vllm, for a token
base_url: null    # such as http://127.0.0.1:8000/v1; a model's own base_url takes its place
api_key_env: null # the name of the variable that holds the key; null sends none
server: openai    # chat completions alone. vllm adds token ids and log-probabilities, which probes need
schema: true      # whether the server takes a JSON schema as response_format
connections: 256  # requests that one actor has open to one model
extra_body: {}    # further fields of every request
