# @package models.qwen3-8b
id: Qwen/Qwen3-8B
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
