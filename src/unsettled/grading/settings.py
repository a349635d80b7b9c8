from pathlib import Path

from pydantic import PositiveFloat

from unsettled.settings import section


@section
class GradingSettings:
    verdicts: Path | None  # verdicts that take precedence over the grader's
    timeout_s: PositiveFloat
