"""What a trained LOLCAT attends to and needs, measured on units that it has not seen."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from spikelake.featurestore.binning import MISSING
from spikelake.models.celltype import Logreg, Lolcat
from spikelake.models.celltype.estimators.lolcat import spread
from spikelake.models.celltype.paper.attribution import barycentres, integrated_gradients

RATE_EDGES = (0, 2, 4, 10, np.inf)
SNIPPET_COUNTS = (1, 2, 5, 10, 20, 50, 100, 200, 600)
ATTRIBUTED_UNITS, TOP_SNIPPETS, CLUSTERS = 25, 3, 3


@dataclass(frozen=True)
class Probes:
    """Test units' `histograms` (unit, snippet, bin), and the `starts` of their snippets."""

    model: Lolcat
    unit_ids: np.ndarray
    labels: np.ndarray
    histograms: np.ndarray
    starts: np.ndarray
    duration: float

    @cached_property
    def present(self) -> np.ndarray:
        return self.histograms[:, :, 0] >= 0

    @cached_property
    def right(self) -> np.ndarray:
        return self.model.predict(self.histograms) == self.labels

    @cached_property
    def weights(self) -> np.ndarray:
        return self.model.attention_weights(self.histograms)

    @cached_property
    def attention(self) -> pd.DataFrame:
        """Each head's weight for each snippet, whose `rate` counts its intervals."""
        unit, head, snippet = np.nonzero(~np.isnan(self.weights))
        columns = {
            "unit_id": self.unit_ids[unit],
            "head": head,
            "start_time": self.starts[unit, snippet],
            "rate": self.histograms.sum(axis=2)[unit, snippet] / self.duration,
            "attention": self.weights[unit, head, snippet],
        }
        relative = columns["attention"] * self.present.sum(axis=1)[unit]
        return pd.DataFrame({**columns, "relative_attention": relative})

    def heads(self) -> pd.DataFrame:
        spreads = spread(self.weights).mean(axis=0)
        kinds = np.where(spreads > 0.5, "global", "local")
        return pd.DataFrame({"head": range(len(spreads)), "spread": spreads, "kind": kinds})

    def attention_by_rate(self) -> pd.DataFrame:
        bands = pd.cut(self.attention["rate"], RATE_EDGES, right=False, labels=RATE_EDGES[:-1])
        by = ["head", bands.astype(float).rename("lowest_rate_hz")]
        return _mean(self.attention.groupby(by), "relative_attention")

    def head_decoding(self, histograms: np.ndarray, labels: np.ndarray) -> pd.DataFrame:
        """Recall from each head's sum alone, by a linear classifier fitted to other units."""
        n_heads, parts = self.weights.shape[1], []
        taught = np.split(self.model.transform(histograms), n_heads, axis=1)
        for head, own in enumerate(
            np.split(self.model.transform(self.histograms), n_heads, axis=1)
        ):
            right = Logreg().fit(taught[head], labels).predict(own) == self.labels
            parts.append(pd.DataFrame({"head": head, "label": self.labels, "recall": right}))
        return pd.concat(parts).groupby(["head", "label"], as_index=False).mean()

    def confidence(self) -> pd.DataFrame:
        """The known class's probability from a few random snippets, in units typed right."""
        order = np.where(self.present, np.random.default_rng(0).random(self.present.shape), 2)
        ranks, parts = order.argsort(axis=1).argsort(axis=1), []
        for count in (count for count in SNIPPET_COUNTS if count <= self.present.sum(axis=1).max()):
            enough = self.right & (self.present.sum(axis=1) >= count)
            for labels, said in self._from((ranks < count) & enough[:, None]):
                known = said[labels[:, None] == self.model.classes_]
                parts.append(
                    pd.DataFrame({"snippets": count, "label": labels, "probability": known})
                )
        return _mean(pd.concat(parts).groupby(["snippets", "label"]), "probability")

    def accuracy_by(self, conditions: np.ndarray) -> pd.DataFrame:
        """Recall from only the snippets (unit, snippet) that have each value of a condition."""
        parts = []
        for value in np.unique(conditions[~np.isnan(conditions) & self.present]):
            for labels, said in self._from(conditions == value):
                right = self.model.classes_[said.argmax(axis=1)] == labels
                parts.append(pd.DataFrame({"value": value, "label": labels, "recall": right}))
        return _mean(pd.concat(parts).groupby(["value", "label"]), "recall")

    def attributions(self) -> pd.DataFrame:
        """Integrated gradients for the first few units of each class that are typed right."""
        parts = []
        for label in np.unique(self.labels):
            for unit in np.flatnonzero(self.right & (self.labels == label))[:ATTRIBUTED_UNITS]:
                shown = np.flatnonzero(self.present[unit])
                shares, rise = integrated_gradients(self.model, self.histograms[unit, shown], label)
                columns = {"unit_id": self.unit_ids[unit], "label": label, "snippet": shown}
                values = {"start_time": self.starts[unit, shown], "attribution": shares}
                parts.append(pd.DataFrame({**columns, **values, "logit_change": rise}))
        return pd.concat(parts, ignore_index=True)

    def fingerprints(self, attributions: pd.DataFrame, centres: np.ndarray) -> pd.DataFrame:
        """The barycentres of the snippets that speak most for each class."""
        units = pd.Index(self.unit_ids).get_indexer(attributions["unit_id"])
        histograms = self.histograms[units, attributions["snippet"]]
        ranked = attributions[histograms.any(axis=1)].sort_values("attribution", ascending=False)
        return pd.concat(
            barycentres(histograms[own.index], centres, CLUSTERS).assign(label=label)
            for label, own in ranked.groupby("unit_id").head(TOP_SNIPPETS).groupby("label")
        )

    def _from(self, shown: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the labels and probabilities of the units that have a shown snippet, if any."""
        if (units := (shown & self.present).any(axis=1)).any():
            histograms = np.where(shown[units, :, None], self.histograms[units], MISSING)
            yield self.labels[units], self.model.predict_proba(histograms)


def _mean(groups: "pd.api.typing.DataFrameGroupBy", column: str) -> pd.DataFrame:
    return groups[column].agg(**{column: "mean", "sem": "sem", "count": "size"}).reset_index()
