# Your own price for every call, in dollars per million tokens. Without it, calls take their model's list price.
input: null
output: null
cache_read: null
cache_write: null
# Where your own price leaves out the cache, it costs these multiples of the input price.
cache_read_factor: 0.1
cache_write_factor: 1.25

model: null     # price every call as this model
provider: null  # whose list prices, such as aws or openrouter; null takes the model's maker
date: null      # the day of the list prices for plans and for calls without a time; null is now

# By model name: a listed model that stands in for it, or {input, output, cache_read, cache_write}.
models:
  HuggingFaceTB/SmolLM2-135M-Instruct: claude-sonnet-4-5  # nobody sells the quick start's model
