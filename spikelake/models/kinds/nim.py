"""The nonlinear input model."""

from spikelake.models import encoding
from spikelake.models.encoding.job import EncodingJob
from spikelake.models.encoding.parameters import NIMSettings
from spikelake.models.kinds.glm import GLMParameters


class NIMParameters(NIMSettings, GLMParameters):
    pass


JOB = EncodingJob(parameters=NIMParameters, estimator=lambda settings: encoding.NIM)
