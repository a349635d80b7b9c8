# @package _global_
# One rule, chosen from many families on the paper's train and dev traces.
defaults:
  - paper
  - override /rules: frontier
  - override /gates: frontier

experiment:
  name: frontier
  traces_from: paper

certify:
  test_on: test  # the family `evidence` was designed on train and dev, so dev cannot test it
