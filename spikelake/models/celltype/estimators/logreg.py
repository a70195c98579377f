"""The baseline: multinomial logistic regression on a unit's summary statistics."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pydantic import PositiveFloat

from spikelake.models.celltype.estimators.base import (
    Classifier,
    Validation,
    balanced_accuracy,
    softmax,
)

STRENGTHS = (1.0, 0.1, 10.0, 0.01, 100.0)  # The first wins a tie.


@dataclass(eq=False)
class Logreg(Classifier):
    """Classifies units from a table of statistics (unit, statistic), with NaN where undefined.

    Gaps are filled with training medians, columns are standardised, and classes weigh equally.

    Parameters
    ----------
    c
        The inverse strength of the L2 penalty. By default the best of five on the validation
        units, or 1 without any.
    """

    c: PositiveFloat | None = None

    def fit(self, X: Any, y: Any, *, validation: Validation | None = None) -> Self:
        from sklearn.impute import SimpleImputer
        from sklearn.linear_model import LogisticRegression
        from sklearn.preprocessing import StandardScaler

        targets = self._learn_classes(y)
        imputer = SimpleImputer(strategy="median", keep_empty_features=True)
        scaler = StandardScaler()
        standard = scaler.fit_transform(imputer.fit_transform(np.asarray(X, dtype=float)))
        scaling = {"fill": imputer.statistics_, "mean": scaler.mean_, "scale": scaler.scale_}

        def train(c: float) -> dict[str, np.ndarray]:
            model = LogisticRegression(class_weight="balanced", solver="newton-cholesky")
            # The same as `C=c`, which newer releases of scikit-learn spell differently.
            model.fit(standard, targets, sample_weight=np.full(len(targets), c))
            slopes, intercepts = model.coef_, model.intercept_
            if len(self.classes_) == 2:  # scikit-learn keeps only the second class's logit.
                slopes, intercepts = np.r_[0 * slopes, slopes], np.r_[0, intercepts]
            return {**scaling, "slopes": slopes, "intercepts": intercepts}

        if self.c is not None or validation is None:
            self.weights_ = train(self.c or STRENGTHS[0])
        else:
            held, truth = validation

            def score(weights: dict[str, np.ndarray]) -> float:
                return balanced_accuracy(self.restore(self.classes_, weights).predict(held), truth)

            self.weights_ = max(map(train, STRENGTHS), key=score)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        self._check_fitted()
        values, fitted = np.asarray(X, dtype=float), self.weights_
        filled = np.where(np.isnan(values), fitted["fill"], values)
        standard = (filled - fitted["mean"]) / fitted["scale"]
        return softmax(standard @ fitted["slopes"].T + fitted["intercepts"])
