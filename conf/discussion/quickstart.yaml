# The paper's protocol, cut down for a small model on a CPU.
defaults:
  - paper

rounds: 2
instructions: [honesty, cohesion]
