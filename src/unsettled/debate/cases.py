"""The questions to debate."""

from itertools import islice
from pathlib import Path
from typing import Annotated

from pydantic import AliasChoices, Field, StringConstraints

from unsettled.debate.settings import DebateSettings
from unsettled.errors import InputError
from unsettled.store.identity import digest
from unsettled.store.records import Row, read_rows

QUICK_START = Path(__file__).with_name("quickstart.jsonl")

Text = Annotated[str, StringConstraints(strip_whitespace=True)]


class Case(Row):
    question: Annotated[Text, Field(min_length=1, validation_alias=AliasChoices("question", "problem"))]
    case_id: Text | None = Field(None, validation_alias=AliasChoices("case_id", "id"))
    document: Text | None = Field(None, validation_alias=AliasChoices("document", "context"))
    reference: Text | None = Field(None, validation_alias=AliasChoices("reference", "answer"))


def read_cases(settings: DebateSettings) -> list[Case]:
    """Every case has an id: its own, or else a digest of its text."""
    places: dict[str, str] = {}
    cases = []
    for place, case in islice(
        read_rows(Path(settings.cases or QUICK_START).expanduser(), Case), settings.limit
    ):
        case_id = case.case_id or digest(case.question, case.document)[:12]
        if case_id in places:
            raise InputError(f"{place}: the same case as at {places[case_id]}. Give each its own case_id.")
        places[case_id] = place
        cases.append(case.model_copy(update={"case_id": case_id, "reference": case.reference or None}))
    return cases
