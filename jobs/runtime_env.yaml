# The nodes have the dependencies (see cluster.yaml). Each job brings this checkout's code and conf/.
excludes: [/.git/, /storage/, /docs/, /tests/]
env_vars:
  PYTHONPATH: src
  VLLM_NO_USAGE_STATS: "1"
