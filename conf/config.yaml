defaults:
  - _self_
  - storage: local
  - ray: local
  - engine: transformers
  - model: [smollm2]
  - grading: default
  - rules: paper
  - gates: paper
  - certify: default
  - serve: default
  - benchmark: quickstart
  - collect: default
  - debate: default
  - price: default
  - cost: default
  - discussion: paper
  - task: [hidden_profile]
  - estimate: default
  - theory: default
  - experiment: quickstart  # last, so that it can change any of the above

experiment:
  name: ???
  traces_from: ${experiment.name}
  studies: [early_exit]
  note: null
