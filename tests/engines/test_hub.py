import os
import subprocess
import sys

from support.scripted import SMOLLM2

LOAD = f"""
import sys
from unsettled.engines.hub import pretrained
from transformers import AutoModelForCausalLM, AutoTokenizer

sys.addaudithook(lambda event, _: event in ("socket.getaddrinfo", "socket.connect") and print(event))
print(len(pretrained(AutoTokenizer, "{SMOLLM2}")))
print(pretrained(AutoModelForCausalLM, "{SMOLLM2}").config.vocab_size)
"""


def test_a_downloaded_model_loads_without_the_network():
    online = os.environ | {"HF_HUB_OFFLINE": "0", "HF_ENDPOINT": "http://127.0.0.1:0"}
    done = subprocess.run(
        [sys.executable, "-c", LOAD], env=online, capture_output=True, text=True, check=True
    )
    assert done.stdout.split() == ["49152", "49152"]
