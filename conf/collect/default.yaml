seeds:  # one trajectory per problem and seed
  train: [42]
  dev: [42]
  test: [45]
unseen_models: []  # keys of `models` that are collected on the test split only
splits:
  seed: 0
  shares: {train: 0.6, dev: 0.2, test: 0.2}
sampling: {temperature: 0.6, top_p: 0.95}
banks: [dense, events, deer]  # also: wording, boundary, margin, entropy, similarity, readout
batch_size: 64  # trajectories in a shard; it changes no result

probes:
  answer:  # the probe of the dense, events, wording and boundary banks
    suffix: "**Final Answer**\n\n\\[ \\boxed{"
    max_tokens: 32
    stop: ["\\]"]
    sampling: ${collect.sampling}
  dense:
    every: 64
  events:
    start: 256           # no probe before this many tokens
    gap: 32              # tokens between two probes, at least
    most: 128
    boundary_within: 32  # a marker is probed at the next boundary, or after this many tokens
    recent_tokens: 16    # an entropy drop: their mean lies `entropy_drop` below that of the earlier ones
    earlier_tokens: 64
    entropy_drop: 0.1
  wording:
    lead: "... Oh, I suddenly got the answer to the whole problem, "  # goes before the suffix
  deer:
    words: [wait]  # probed just before each, in any case
    most: 30
    suffix: "\n**Final Answer**\n\\boxed"
    max_tokens: 20
  entropy:
    cue: "Final answer: \\boxed{"  # follows the forced end of thinking
  similarity:
    model: sentence-transformers/all-MiniLM-L6-v2
  readout:
    cue: "**Final Answer**\n\\boxed{"  # follows the forced end of thinking; "" lets the model explain first
    max_tokens: 32
