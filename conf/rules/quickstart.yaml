# The paper's grid for traces of under a hundred tokens: the same 3,520 consensus rules, at shorter distances.
schedules:
  every_8: {banks: [dense], start: 8, every: 8}
  every_16: {banks: [dense], start: 8, every: 16}
  every_24: {banks: [dense], start: 8, every: 24}
  every_32: {banks: [dense], start: 8, every: 32}
  conclusion:
    {banks: [dense, events], start: 16, every: 32, gap: 8, triggers: [conclusion_marker]}
  entropy:
    {banks: [dense, events], start: 16, every: 32, gap: 8, triggers: [entropy_drop],
     min_entropy_drop: 0.2, min_entropy_z: 1}
  reflection:
    {banks: [dense, events], start: 16, every: 32, gap: 8, triggers: [reflection_transition, answer_candidate]}
  all_events:
    {banks: [dense, events], start: 16, every: 64, gap: 4,
     triggers: [conclusion_marker, entropy_drop, reflection_transition, answer_candidate],
     min_entropy_drop: 0.2, min_entropy_z: 1}

grids:
  consensus:
    family: consensus
    schedule: [every_8, every_16, every_24, every_32, conclusion, entropy, reflection, all_events]
    validity: [nonempty, shape]
    window_size: [2, 3, 4, 5, 6, 8, 10]
    share: [0.6, 0.8, 1.0]
    certainty: [false, true]
    min_tokens: [0, 16, 32, 48, 64]
  single_probe:
    family: consensus
    schedule: ${..consensus.schedule}
    validity: ${..consensus.validity}
    window_size: 1
    share: 1.0
    certainty: ${..consensus.certainty}
    min_tokens: ${..consensus.min_tokens}
  deer:
    family: deer
    threshold: [0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.97, 0.99, 0.995, 0.999, 0.9995, 0.9999, 0.99999, 0.999999]

plugins: []
budget: null
