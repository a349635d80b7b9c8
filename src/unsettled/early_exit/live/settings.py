"""The `serve` section of the configuration. conf/serve explains each key."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from unsettled.early_exit.collection.settings import SamplingSettings
from unsettled.early_exit.settings import Bank
from unsettled.engines.settings import Text, VariableName
from unsettled.settings import Name, section


@section
class ServeSettings:
    host: Text
    port: Annotated[int, Field(ge=0, le=65535)]
    api_key_env: VariableName
    ending: Literal["probe", "readout"] | None
    sampling: SamplingSettings
    shadow: bool
    audit: Annotated[float, Field(ge=0, le=1)]
    banks: tuple[Bank, ...]
    keep_text: bool
    experiment: Name
    max_requests: PositiveInt
    max_body_bytes: PositiveInt
    drain_s: NonNegativeInt

    def __post_init__(self) -> None:
        if (self.banks or self.keep_text) and not self.records:
            raise ValueError(
                "banks and keep_text apply to recorded requests: set serve.shadow or serve.audit"
            )

    @property
    def records(self) -> bool:
        return self.shadow or self.audit > 0
