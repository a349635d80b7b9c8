"""Loading from the Hugging Face hub, which is not contacted for what is already downloaded."""

from contextlib import suppress
from pathlib import Path
from typing import Any


def pretrained(kind: Any, source: str, revision: str | None = None, **options: Any) -> Any:
    """`kind.from_pretrained`, which by itself asks the hub for updates on every load."""
    from huggingface_hub import try_to_load_from_cache

    # Missing weights raise, but a tokenizer without its file would be made up from the configuration.
    needed = "tokenizer.json" if kind.__name__ == "AutoTokenizer" else "config.json"
    if not Path(source).is_dir() and isinstance(
        try_to_load_from_cache(source, needed, revision=revision), str
    ):
        with suppress(OSError):
            return kind.from_pretrained(source, revision=revision, local_files_only=True, **options)
    return kind.from_pretrained(source, revision=revision, **options)
