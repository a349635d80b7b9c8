# @package _global_
experiment:
  name: paper
