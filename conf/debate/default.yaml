debaters: 2
rounds: 3
judge_sees_document: true
shared_prefix: true  # false puts each role's instruction first, so that each role has its own cached prefix

# The sizes that `cost plan` assumes, in tokens. These are a review of a long contract.
prefix_tokens: 27400       # instructions, document and question
turn_tokens: 1200
judge_output_tokens: 350
single_output_tokens: 400
judge_prefix_tokens: 1100  # the prefix of a judge who is not shown the document

# What `debate` runs.
model: null  # which of the configured models; null takes the first
cases: null  # a file of case_id, question, document, reference; null takes the quick start's
limit: null  # only the first so many cases
orders: [sequential, simultaneous]
max_turn_tokens: 2048
max_answer_tokens: 2048  # of the judge, the single pass and each vote
max_votes: 64            # the vote spends what the first order's debate cost, up to this many samples; 0 skips it
temperature: 0.7
seed: 0
cap_usd: null  # stop before the experiment's debates could cost more; raise it and run again to resume
