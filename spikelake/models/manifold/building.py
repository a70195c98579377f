"""One manifold, built from tensors and laid out as rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

from spikelake.models.manifold.design import Design
from spikelake.models.manifold.diffusion import N_COORDINATES, DiffusionMap
from spikelake.models.manifold.embedding import Embedding, Encoder, agreement, embed
from spikelake.models.manifold.parameters import ManifoldParameters
from spikelake.models.manifold.rank import Selection, select
from spikelake.models.manifold.responses import Basis, Responses, aligned_means
from spikelake.models.manifold.tensors import Tensors
from spikelake.report import progress
from spikelake.steps.execution import run_all

COORDINATES = [f"dc{index}" for index in range(N_COORDINATES)]
MOST_NEIGHBOURHOODS = 8
COMPARED_STARTS = 3
Rows = dict[str, pd.DataFrame]
"""Rows for each of several tables."""


@dataclass(frozen=True)
class Built:
    rows: Rows
    summary: str
    notes: list[str]


def build(
    title: str, tensors: Tensors, positions: np.ndarray, design: Design, p: ManifoldParameters
) -> Built:
    """Map the units at these positions. Rows about a unit carry its `session_id` too."""
    responses, units = tensors.of(positions), tensors.units.iloc[positions]
    stimuli = [layout.stimulus for layout in design.layouts]
    # Whole fits side by side use the cores better than BLAS does, and repeat bit for bit.
    with threadpool_limits(1):
        selections = [
            _select(f"{title}: decomposing {stimulus}", own, _ranks(own, index, p), p)
            for index, (stimulus, own) in enumerate(zip(stimuli, responses, strict=True))
        ]
        embedding = embed(responses, [own.best for own in selections], p.variance)
        others = [
            agreement(responses, selections, embedding, start, p.variance)
            for start in range(len(selections[0].others))
        ]
        mapped = embedding.mapped
        neighbourhoods = _neighbourhoods(embedding.coordinates[mapped], p.random_state)

    weights = encoder_weights(embedding.encoder)
    for index, (own, shifts) in enumerate(zip(responses, embedding.shifts, strict=True)):
        weights[f"psths{index}"] = aligned_means(own[mapped], shifts[mapped], neighbourhoods)
    rows = {
        **_unit_rows(units, embedding, neighbourhoods),
        **_tensor_rows(design, tensors.times, selections),
        "manifold_stability": pd.DataFrame(others).rename_axis("start").reset_index(),
        "manifold_weights": pd.DataFrame(
            {"name": name, "shape": array.shape, "weights": array.ravel()}
            for name, array in weights.items()
        ),
    }
    fits = ", ".join(
        f"{stimulus} rank {own.best.cp.rank} (error {own.best.error:.1%})"
        for stimulus, own in zip(stimuli, selections, strict=True)
    )
    notes = [
        f"{title}: the rank curve of {stimulus} is still rising at {own.curve.ranks[-1]}, so its "
        "rank is no plateau; see manifold_ranks, and set rank or max_rank"
        for stimulus, own in zip(stimuli, selections, strict=True)
        if own.curve.still_rising
    ]
    return Built(rows, f"{title}: mapped {mapped.sum():,} units; {fits}", notes)


def coordinate_rows(units: pd.DataFrame, coordinates: np.ndarray, *, placed: bool) -> pd.DataFrame:
    rows = units[["session_id", "unit_id", "mean_rate"]]
    return rows.assign(**dict(zip(COORDINATES, coordinates.T, strict=True)), placed=placed)


def encoder_weights(encoder: Encoder) -> dict[str, np.ndarray]:
    weights = {"centre": encoder.centre, "axes": encoder.axes, **vars(encoder.diffusion)}
    for index, basis in enumerate(encoder.bases):
        weights |= {f"tuning{index}": basis.tuning, f"response{index}": basis.response}
    return weights


def restore_encoder(weights: Mapping[str, np.ndarray], n_tensors: int) -> Encoder:
    bases = [Basis(weights[f"tuning{n}"], weights[f"response{n}"]) for n in range(n_tensors)]
    diffusion = DiffusionMap(*(weights[field.name] for field in fields(DiffusionMap)))
    return Encoder(bases, weights["centre"], weights["axes"], diffusion)


def _ranks(responses: Responses, index: int, p: ManifoldParameters) -> Sequence[int]:
    if p.rank:
        return [p.rank[min(index, len(p.rank) - 1)]]
    # With about as many components as units, each would fit one unit's noise.
    return range(2, min(p.max_rank, len(responses.rates) // 3) + 1)


def _select(
    title: str, responses: Responses, ranks: Sequence[int], p: ManifoldParameters
) -> Selection:
    with progress(title, (len(ranks) + 1) * p.starts) as advance:
        return select(
            responses.tensor,
            ranks,
            p.starts,
            p.random_state,
            compared=COMPARED_STARTS,
            apply=run_all,
            advance=advance,
        )


def _neighbourhoods(coordinates: np.ndarray, seed: int) -> np.ndarray:
    """Group nearby units, numbering the groups along the first coordinate."""
    count = min(MOST_NEIGHBOURHOODS, max(1, len(np.unique(coordinates, axis=0)) // 5))
    means = KMeans(count, n_init=5, random_state=seed % 2**32).fit(coordinates)
    return np.argsort(np.argsort(means.cluster_centers_[:, 0]))[means.labels_]


def _unit_rows(units: pd.DataFrame, embedding: Embedding, neighbourhoods: np.ndarray) -> Rows:
    mapped, ids = embedding.mapped, units["unit_id"].to_numpy()
    coordinates = coordinate_rows(units[mapped], embedding.coordinates[mapped], placed=False)
    summary = {
        "n_units": mapped.sum(),
        "n_dimensions": embedding.encoder.axes.shape[1],
        "n_edges": len(embedding.edges),
        "n_pruned": embedding.n_pruned,
        "eigenvalues": embedding.encoder.diffusion.eigenvalues,
    }
    return {
        "manifolds": pd.DataFrame([summary]),
        "manifold_coordinates": coordinates.assign(
            neighbourhood=neighbourhoods, encoding=list(embedding.neural_matrix[mapped])
        ),
        "manifold_excluded": units[["session_id", "unit_id"]][~mapped].assign(
            reason="it is not connected to the largest part of the graph"
        ),
        "manifold_edges": pd.DataFrame(
            ids[embedding.edges], columns=["unit_id", "neighbour_id"]
        ).assign(distance=embedding.lengths, weight=embedding.weights),
    }


def _tensor_rows(design: Design, times: list[np.ndarray], selections: list[Selection]) -> Rows:
    tensors, factors, ranks = [], [], []
    for layout, own_times, selection in zip(design.layouts, times, selections, strict=True):
        (weights, (_, tuning, response)), curve = selection.best.cp, selection.curve
        tensors.append(
            {
                "stimulus": layout.stimulus,
                "rank": len(weights),
                "error": selection.best.error,
                "frequencies": layout.frequencies,
                "n_directions": layout.n_directions,
                "times": own_times,
            }
        )
        components = {
            "stimulus": layout.stimulus,
            "component": range(len(weights)),
            "weight": weights,
            "frequency_factor": list(tuning.T),
            "response_factor": list(response.T),
        }
        factors.append(pd.DataFrame(components))
        tried = {
            "stimulus": layout.stimulus,
            "rank": curve.ranks,
            "score": curve.scores,
            "smoothed": curve.smoothed,
            "error": curve.errors,
            "chosen": curve.ranks == curve.choice,
        }
        ranks.append(pd.DataFrame(tried))
    return {
        "manifold_tensors": pd.DataFrame(tensors),
        "manifold_factors": pd.concat(factors),
        "manifold_ranks": pd.concat(ranks),
    }
