"""The linear-nonlinear model."""

from typing import Literal

from spikelake.models import encoding
from spikelake.models.encoding.job import EncodingJob
from spikelake.models.encoding.parameters import HistogramSettings, LNSettings, SessionSettings


class LNParameters(SessionSettings, LNSettings, HistogramSettings):
    method: Literal["likelihood", "histogram"] = "likelihood"


JOB = EncodingJob(
    parameters=LNParameters,
    estimator=lambda settings: (
        encoding.LN if settings.method == "likelihood" else encoding.HistogramLN
    ),
)
