# @package benchmarks.gsm8k
path: null  # a local copy, read in place of the data set
dataset: {id: openai/gsm8k, files: "main/test-*.parquet", revision: null, size: 1319}
reference_after: "####"
stratify: []
limit: null
prompt: "{problem}"
budget: 8192
answer_shape: has_digit
