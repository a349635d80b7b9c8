"""Model calls: three engines behind one interface, the ledger of attempts, and the pool of Ray actors."""

import os

# Read once, when torch is imported. By default its idle threads spin for milliseconds, which makes a model
# several times slower whenever another process wants one of the cores.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")
# Likewise by huggingface_hub, whose telemetry contacts the hub even when it loads local files.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
