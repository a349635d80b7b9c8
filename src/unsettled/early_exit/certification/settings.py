"""The `certify` section of the configuration. conf/certify/default.yaml explains each key."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from unsettled.settings import section

Weighting = Literal["pooled", "macro"]


@section
class CertifySettings:
    max_drop_pp: float = Field(gt=0, lt=100)
    confidence: float = Field(ge=0.5, lt=1)
    weighting: Weighting = Field()
    test_on: Literal["auto", "dev", "test", "dev+test"] = Field()
    folder: Path | None = Field()
