limits:
  conservative: {max_drop_pp: 1.0, min_net_saving: 0.10, min_positive_share: 0.8}
  balanced: {max_drop_pp: 2.0, min_net_saving: 0.20, min_positive_share: 0.8}
  token_efficient: {max_drop_pp: 3.5, min_net_saving: 0.30, min_positive_share: 0.7}
select_on: dev
margin_pp: 0  # a rule is selected only if its drop is this far inside the limit
# A model that is almost never right loses nothing under any rule. A scope with fewer right
# baseline answers than this gets no verdict.
min_baseline_correct: 30
confirm: all  # or `selected`: replay only the selected rules and the controls on held-out data
controls: [deer]
