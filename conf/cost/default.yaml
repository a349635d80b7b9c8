# `cost plan`
of: debate              # or the configured discussion or collection
lengths: null           # a file with a column prefix_tokens, or a list; takes the place of debate.prefix_tokens
cases_per_month: 3000
cases_per_minute: null  # while traffic flows; null spreads the month evenly
retry_rate: 0           # extra attempts per call
judge_retry_rate: null  # the judge's, whose verdict is the reply most often invalid; null is retry_rate
abandon_rate: 0         # the share of runs that are given up, billed and started again
cache_lifetime_s: 300   # since a prefix was last sent
cache_min_tokens: 0     # the shortest prefix that the provider caches
instruction_tokens: 0   # the start of the prefix that all cases share, which traffic keeps in the cache
call_median_s: 3.2
call_p95_s: 7.1
problem_tokens: 200      # of a collection: the prompt, and what a probe appends
trajectory_tokens: null  # of a collection: the mean length; null runs every trajectory to its budget

# `cost report`
latency_budget_s: 30
input_includes_cached: null  # null tells from the field names
unbilled_outcomes: []        # failures that your provider does not charge for, such as rate_limited
gain_pp: 3                   # the gain in accuracy that `cases_needed` is for
confidence: 0.95
power: 0.8
