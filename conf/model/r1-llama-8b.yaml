# @package models.r1-llama-8b
id: deepseek-ai/DeepSeek-R1-Distill-Llama-8B
revision: null
context_tokens: 40960
thinking: always
end_of_thinking: "</think>"
close_thinking: "\n</think>\n\n"
confidence: arithmetic
tensor_parallel: 1
tokenizer: null
base_url: null
api_key_env: null
