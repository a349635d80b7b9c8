# @package _global_
defaults:
  - override /model: [r1-qwen-7b, qwen3-8b, r1-qwen-32b, r1-llama-8b]
  - override /benchmark: [math500, amc23, aime24]
  - override /engine: vllm

experiment:
  name: paper

collect:
  seeds: {train: [42, 43, 44], dev: [42, 43, 44], test: [45, 46, 47]}
  unseen_models: [r1-qwen-32b, r1-llama-8b]
  banks: [dense, events, wording, boundary, deer]
