from functools import cache

import pytest

from unsettled.config import configure


@pytest.fixture(scope="session")
def configured():
    """As in `configured(debate={"rounds": 6})`. Composing each one with Hydra would take too long."""
    composed = cache(configure)

    def changed(*overrides, **sections):
        config = composed(*overrides)
        parts = {name: getattr(config, name) for name in sections}
        parts = {name: type(part)(**vars(part) | sections[name]) for name, part in parts.items()}
        return type(config)(**vars(config) | parts)

    return changed
