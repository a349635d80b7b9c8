c: [0, 0.3, 0.5, 0.7, 0.9]  # withholding: one rate or several
a: 0.5       # internalization
rho: 1       # reconsideration
r: 0.8       # the chance that reconsidering finds the correct answer
p: 0.4       # the share of agents who start correct
agents: 5
peers: null  # null is all the others
rounds: 3
options: 2   # with more, errors start evenly spread
simulated_teams: 2000  # for each starting point, where the exact chain does not reach
seed: 0
