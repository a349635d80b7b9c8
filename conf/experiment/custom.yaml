# @package _global_
# The paper's probes, rules and gates, for your model and problems.
defaults:
  - override /benchmark: custom

experiment:
  name: custom
