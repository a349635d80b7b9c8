# @package models.custom
# model=custom models.custom.id=YOUR/MODEL. For several, copy this file into --config-dir and rename the package.
id: ???
revision: null
context_tokens: 32768
thinking: never        # always, or optional where the chat template takes enable_thinking
end_of_thinking: null  # such as "</think>"
close_thinking: null   # such as "\n</think>\n\n"
confidence: arithmetic
tensor_parallel: 1
tokenizer: null
base_url: null
api_key_env: null
