# @package models.qwen3-0_6b
id: Qwen/Qwen3-0.6B
revision: null
context_tokens: 40960
thinking: optional
end_of_thinking: "</think>"
close_thinking: "\n</think>\n\n"
confidence: geometric
tensor_parallel: 1
tokenizer: null
base_url: null
api_key_env: null
