# @package benchmarks.aime24
path: null  # a local copy, read in place of the data set
dataset: {id: HuggingFaceH4/aime_2024, files: "data/*.parquet", revision: null, size: 30}
reference_after: null
stratify: []
limit: null
prompt: "{problem}"
budget: 32768
answer_shape: has_digit
