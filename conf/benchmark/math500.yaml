# @package benchmarks.math500
path: null  # a local copy, read in place of the data set
dataset: {id: HuggingFaceH4/MATH-500, files: "test.jsonl", revision: null, size: 500}
reference_after: null
stratify: [level, subject]
limit: null
prompt: "{problem}"
budget: 16384
answer_shape: not_choice_letter
