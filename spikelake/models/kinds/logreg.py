"""Logistic regression on the statistics of Schneider et al. (2023)."""

from spikelake.models.celltype.estimators.logreg import Logreg
from spikelake.models.celltype.job import ClassifierJob
from spikelake.models.celltype.readers import statistics, statistics_features

JOB = ClassifierJob(version=1, estimator=Logreg, features=statistics_features, read=statistics)
