"""The spike-triggered average."""

from spikelake.models import encoding
from spikelake.models.encoding.job import EncodingJob
from spikelake.models.encoding.parameters import SessionSettings, STASettings


class STAParameters(SessionSettings, STASettings):
    pass


JOB = EncodingJob(parameters=STAParameters, estimator=lambda settings: encoding.STA)
