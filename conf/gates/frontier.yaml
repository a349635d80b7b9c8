limits:
  frontier: {max_drop_pp: 1.0, min_net_saving: 0.30, min_positive_share: 0.8}
select_on: train+dev
# The best of many rules loses more on new problems than on those that chose it, so it must clear the limit.
margin_pp: 0.75
min_baseline_correct: 30
confirm: selected
controls: [deer]
