"""Serve a rule file on the small model, and ask it one question with the official OpenAI client."""

import asyncio
import sys

from openai import AsyncOpenAI

import unsettled


async def main(rule_file):
    config = unsettled.configure("serve.port=0")
    async with (
        unsettled.serving(config, rule_file) as url,
        AsyncOpenAI(base_url=url, api_key="none") as client,
    ):
        (model,) = (await client.models.list()).data
        question = {"role": "user", "content": "What is 7 times 8? Think step by step."}
        reply = await client.chat.completions.create(model=model.id, messages=[question], max_tokens=100)
    print(reply.choices[0].message.content)
    print(reply.usage.early_exit)


asyncio.run(main(sys.argv[1]))
