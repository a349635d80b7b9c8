# @package models.gpt-oss-20b
id: openai/gpt-oss-20b
revision: null
context_tokens: 40960
thinking: always
end_of_thinking: "<|end|>"
close_thinking: "<|end|><|start|>assistant<|channel|>final<|message|>"  # the marker alone lets it reason again
confidence: arithmetic
tensor_parallel: 1
tokenizer: null
base_url: null
api_key_env: null
