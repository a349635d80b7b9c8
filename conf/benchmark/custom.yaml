# @package benchmarks.custom
path: null             # your JSONL, JSON, CSV or Parquet file; see examples/problems.csv
dataset: null          # or files of a Hugging Face data set: {id: ..., files: "*.parquet"}
reference_after: null  # keep only what follows this text in a reference, such as "####"
stratify: []           # columns whose values are spread evenly over the splits
limit: null            # a seeded sample of this many problems
prompt: "{problem}"    # the user turn
budget: 16384          # generated tokens
answer_shape: any      # what `validity=shape` accepts: any, not_choice_letter or has_digit
