max_drop_pp: 1.0
confidence: 0.95
# pooled: every problem counts once. macro: every benchmark does, which takes more problems.
weighting: pooled
# Rules are ordered on train and tested here: dev, test or dev+test. auto adds test once a seal holds.
test_on: auto
folder: null  # for rule files; by default they go into the store
