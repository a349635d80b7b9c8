# @package benchmarks.quickstart
path: package:quickstart.csv  # word problems written for this project
dataset: null
reference_after: null
stratify: []
limit: null
prompt: "{problem}"
budget: 128
answer_shape: has_digit
