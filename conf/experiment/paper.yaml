# @package _global_
defaults:
  - override /benchmark: [math500, amc23, aime24]

experiment:
  name: paper

collect:
  seeds: {train: [42, 43, 44], dev: [42, 43, 44], test: [45, 46, 47]}
  banks: [dense, events, wording, boundary, deer]
