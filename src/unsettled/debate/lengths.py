"""A user's sample of document lengths."""

import re
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import AliasChoices, Field, model_validator

from unsettled.debate.settings import CostSettings, PrefixTokens, Sizes
from unsettled.store.records import TOTAL, TOTAL_FAULT, Row, read_rows

NAMES = AliasChoices("prefix_tokens", "document_tokens", "tokens")


class Length(Row):
    prefix_tokens: Annotated[PrefixTokens, Field(multiple_of=1, validation_alias=NAMES)]  # 4.200 is not 4.2

    @model_validator(mode="before")
    @classmethod
    def _not_a_total(cls, cells: dict[str, Any]) -> dict[str, Any]:
        if any(isinstance(cell, str) and re.fullmatch(TOTAL, cell) for cell in cells.values()):
            raise ValueError(TOTAL_FAULT)
        return cells


def read_lengths(sizes: Sizes, settings: CostSettings) -> NDArray[np.float64]:
    """The prefix of each case: the user's sample, or else the one configured size."""
    if isinstance(settings.lengths, str):
        return np.fromiter(
            (row.prefix_tokens for _, row in read_rows(Path(settings.lengths).expanduser(), Length)), float
        )
    return np.array(settings.lengths or [sizes.prefix_tokens], float)
