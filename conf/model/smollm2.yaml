# @package models.smollm2
id: HuggingFaceTB/SmolLM2-135M-Instruct
revision: null
context_tokens: 8192
thinking: never
end_of_thinking: null
close_thinking: null
confidence: arithmetic
tensor_parallel: 1
tokenizer: null
base_url: null
api_key_env: null
