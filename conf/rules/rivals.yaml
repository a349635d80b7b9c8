# The frontier's families, and those that need banks which the paper's release lacks. Collect them with
# collect.banks=[dense,events,wording,deer,margin,entropy,similarity,readout].
defaults:
  - frontier

schedules:
  from_32: {banks: [dense], start: 32, every: 32}  # needs collect.probes.dense.every=32
  readouts: {banks: [readout]}

grids:
  dynasor_crazy: {family: dynasor, schedule: from_32, window_size: 2}
  deer_published:
    family: deer_published
    threshold: [0.9, 0.95, 0.97, 0.99]
  deer_published_capped:  # it also closes the thinking at 90% of 16,384 tokens
    family: any
    members:
      - {family: deer_published, threshold: 0.95}
      - {family: budget, schedule: readouts, after: 14745}
  budget_readout:
    family: budget
    schedule: readouts
    after: ${..budget.after}
  code_stop_published:
    family: code_stop
    needs_close: true
    threshold: ${..code_stop.threshold}
  thinkbrake:
    family: thinkbrake
    threshold: [0.1, 0.25, 1.0, 2.5]
  eat:
    family: eat
    alpha: 0.2
    threshold: [1.0e-5, 1.0e-4, 1.0e-3, 1.0e-2]
  wordings:
    family: wordings
    schedule: [every_128, every_256]
    window_size: [1, 2, 3, 5, 8, 12]
    min_tokens: [0, 1024, 4096]
  similarity:
    family: similarity
    window_size: [1, 2, 3, 5]
    threshold: [0.6, 0.7, 0.8, 0.9]
    min_tokens: [0, 1024, 4096]
