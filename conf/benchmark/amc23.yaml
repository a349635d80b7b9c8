# @package benchmarks.amc23
path: null  # a local copy, read in place of the data set
dataset: {id: math-ai/amc23, files: "*.parquet", revision: null, size: 40}
reference_after: null
stratify: []
limit: null
prompt: "{problem}"
budget: 16384
answer_shape: has_digit
