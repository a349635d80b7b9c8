# @package models.r1-qwen-32b
id: deepseek-ai/DeepSeek-R1-Distill-Qwen-32B
revision: null
context_tokens: 40960
thinking: always
end_of_thinking: "</think>"
close_thinking: "\n</think>\n\n"
confidence: arithmetic
tensor_parallel: 2
tokenizer: null
base_url: null
api_key_env: null
