"""The class whose mean statistics are nearest."""

from dataclasses import dataclass

import numpy as np

from spikelake.models.celltype.estimators.base import Classifier, softmax
from spikelake.models.celltype.job import ClassifierJob


@dataclass
class Centroid(Classifier):
    sharpness: float = 10.0

    def fit(self, X, y, *, validation=None):
        self.classes_ = np.unique(y)
        self.weights_ = {"means": np.array([X[y == name].mean(axis=0) for name in self.classes_])}
        return self

    def predict_proba(self, X):
        distances = np.linalg.norm(X[:, None] - self.weights_["means"], axis=2)
        return softmax(-self.sharpness * distances)


JOB = ClassifierJob(
    version=1,
    estimator=Centroid,
    features=lambda parameters: {"statistics": ("spike_stats", {})},
    read=lambda stored: stored.columns("statistics", ["lv", "cv2"]),
)
