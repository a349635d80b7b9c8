# @package _global_
experiment:
  name: quickstart

debate:
  max_turn_tokens: 24
  max_answer_tokens: 48
  max_votes: 16
