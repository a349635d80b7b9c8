# @package _global_
experiment:
  name: quickstart
