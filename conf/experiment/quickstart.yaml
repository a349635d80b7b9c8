# @package _global_
defaults:
  - override /rules: quickstart
  - override /discussion: quickstart
  - override /task: [quickstart]

experiment:
  name: quickstart
  studies: [early_exit, discussion, debate]
  note: |
    The quick start is scaled for a 135M model that writes under a hundred tokens. So small a model shows the
    pipeline, not the paper's finding. For a real reasoning model, on a GPU:

      unsettled run experiment=custom model=qwen3-8b engine=vllm benchmark=math500

collect:
  probes:
    # The paper's suffixes make the small model write out a sum, which this many tokens cannot close.
    answer: {suffix: "\n\nThe answer is $\\boxed{", max_tokens: 6, stop: ["$"]}
    dense: {every: 8}
    events: {start: 16, gap: 4, boundary_within: 8, recent_tokens: 4, earlier_tokens: 12}
    deer:
      words: [wait, so, therefore]  # the small model never says "wait"
      suffix: "\n\nThe answer is $\\boxed"
      max_tokens: 6

debate:
  max_turn_tokens: 24
  max_answer_tokens: 64
  max_votes: 16
  temperature: 0.3
