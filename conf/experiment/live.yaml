# @package _global_
# The traffic that `serve` records, under the paper's rules and gates.
experiment:
  name: ${serve.experiment}
