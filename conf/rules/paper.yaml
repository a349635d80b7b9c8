# The paper's 3,520 consensus rules and its DEER control.
schedules:
  every_64: {banks: [dense], start: 128, every: 64}
  every_128: {banks: [dense], start: 128, every: 128}
  every_256: {banks: [dense], start: 128, every: 256}
  every_512: {banks: [dense], start: 128, every: 512}
  conclusion:
    {banks: [dense, events], start: 256, every: 512, gap: 128, triggers: [conclusion_marker]}
  entropy:
    {banks: [dense, events], start: 256, every: 512, gap: 128, triggers: [entropy_drop],
     min_entropy_drop: 0.2, min_entropy_z: 1}
  reflection:
    {banks: [dense, events], start: 256, every: 512, gap: 128, triggers: [reflection_transition, answer_candidate]}
  all_events:
    {banks: [dense, events], start: 256, every: 1024, gap: 64,
     triggers: [conclusion_marker, entropy_drop, reflection_transition, answer_candidate],
     min_entropy_drop: 0.2, min_entropy_z: 1}

grids:
  consensus:
    family: consensus
    schedule: [every_64, every_128, every_256, every_512, conclusion, entropy, reflection, all_events]
    validity: [nonempty, shape]
    window_size: [3, 5, 8, 12, 16, 24, 30]
    share: [0.6, 0.8, 1.0]
    certainty: [false, true]
    min_tokens: [0, 512, 1024, 2048, 4096]
  single_probe:  # every share means the same in a window of one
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
