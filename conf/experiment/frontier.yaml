# @package _global_
# One rule, chosen from many families on the paper's train and dev traces.
defaults:
  - paper
  - override /rules: frontier
  - override /gates: frontier

experiment:
  name: frontier
  traces_from: paper
