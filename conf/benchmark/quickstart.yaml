# @package benchmarks.quickstart
path: package:quickstart.csv  # word problems written for this project
dataset: null
reference_after: null
stratify: [kind]
limit: null
prompt: "{problem}"
budget: 96
answer_shape: has_digit
