"""The Poisson generalised linear model."""

from spikelake.models import encoding
from spikelake.models.encoding.job import EncodingJob
from spikelake.models.encoding.parameters import GLMSettings, SessionSettings


class GLMParameters(SessionSettings, GLMSettings):
    coupling: bool = False


JOB = EncodingJob(parameters=GLMParameters, estimator=lambda settings: encoding.GLM)
