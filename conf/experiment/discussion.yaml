# @package _global_
# The full design of Mansuri et al.: four benchmarks, three instructions, both forced modes, reasoning on and off.
# The models are the built-in open ones, not the paper's; choose yours with model=[...].
defaults:
  - override /task: [hidden_profile, hiddenbench, musique, medeinst]
  - override /model: [qwen3-0.6b, qwen3-8b, r1-qwen-7b, r1-llama-8b, gpt-oss-20b]
  - override /engine: vllm

experiment:
  name: discussion
  studies: [discussion]

discussion:
  reasoning: both
  forced: [transparent, forced_majority]
  teams_in_flight: 64

estimate:
  decomposition: binomial
