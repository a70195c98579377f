"""A methods paragraph for a fitted model, with its parameters and what to cite."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from spikelake.catalog.log import Catalog
from spikelake.catalog.snapshot import Output
from spikelake.catalog.sql import Database
from spikelake.catalog.views import SESSION_OF_UNIT, literal
from spikelake.errors import InputError, LakeError, counted
from spikelake.models.jobs import job_of
from spikelake.version import __version__
from spikelake.web.edition import Edition, kept

SCHNEIDER = (
    "Schneider et al. (2023). Transcriptomic cell type structures in vivo neuronal activity "
    "across multiple timescales."
)
DYBALLA = "Dyballa et al. PLOS ONE, doi:10.1371/journal.pone.0356243."
BUTTS = "Butts et al. (2011), and McFarland, Cui and Butts (2013), for the nonlinear input model."
BROWN = "Brown et al. (2002), for the time-rescaling test of fit."
MODALITIES = {
    "ecephys": "extracellular recordings",
    "calcium": "calcium imaging",
    "simulation": "a simulation",
}
# For each family, the table that lists its units.
UNITS = {
    "celltype": "model_units",
    "encoding": "encoding_scores",
    "manifold": "manifold_coordinates",
    "population": "pca_units",
}
HELD_OUT = " It was scored on held-out time, in bits per spike over a constant rate."
DESCRIPTIONS: dict[str, tuple[str, list[str]]] = {
    "logreg": (
        "Units were classified by logistic regression on statistics of their intervals and their "
        "power in five bands (Schneider et al., 2023).",
        [SCHNEIDER],
    ),
    "mlp": (
        "Units were classified by a multilayer perceptron on one histogram of all their "
        "intervals, a baseline of Schneider et al. (2023).",
        [SCHNEIDER],
    ),
    "celltype": (
        "Units were classified by spikelake's own classifier, a set of small networks on "
        "descriptors of each unit, which also gives plausible labels and may answer unknown.",
        [],
    ),
    "lolcat": (
        "Units were classified by LOLCAT (Schneider et al., 2023), a network that encodes the "
        "interval histogram of each short snippet and pools the snippets by attention.",
        [SCHNEIDER],
    ),
    "manifold": (
        "Responses to gratings were factorised by permuted non-negative tensor decomposition. "
        "Units were joined to their neighbours in the space of those factors, and the graph was "
        "embedded by a diffusion map (Dyballa et al.).",
        [DYBALLA],
    ),
    "pca": (
        "In each session, spikes were binned and smoothed, and the population's activity was "
        "reduced to its leading modes, over the bins in which all of its units were observed.",
        [],
    ),
    "sta": ("Each unit's filter is its whitened spike-triggered average." + HELD_OUT, []),
    "ln": (
        "Each unit was fitted with a linear filter of the stimulus and a static nonlinearity."
        + HELD_OUT,
        [BROWN],
    ),
    "glm": (
        "Each unit was fitted with a Poisson generalised linear model of the stimulus and of "
        "earlier spikes." + HELD_OUT,
        [BROWN],
    ),
    "nim": (
        "Each unit was fitted with a nonlinear input model, in which rectified suppression is "
        "taken from a linear drive (Butts et al., 2011)." + HELD_OUT,
        [BUTTS, BROWN],
    ),
}


@kept
def sources(edition: Edition, name: str) -> list[dict[str, Any]]:
    """Describe the data behind the results. Those of a joint fit outlast their sessions."""
    fit, family = edition.snapshot.fit(name), job_of(edition.snapshot, name).family
    if family not in UNITS:
        return []
    own = f"SELECT DISTINCT unit_id FROM {UNITS[family]} WHERE model = {literal(name)}"
    query = f"""
        SELECT dataset, modality, count(*) AS units, count(DISTINCT session_id) AS sessions,
               any_value(citation) AS citation
        FROM (SELECT {SESSION_OF_UNIT} AS session_id FROM ({own}))
        LEFT JOIN sessions USING (session_id) LEFT JOIN datasets USING (dataset) GROUP BY ALL ORDER BY ALL"""
    found = edition.read(query).records
    if all(source["dataset"] for source in found):
        return found
    with suppress(LakeError, InputError):
        then = Catalog(edition.storage.root).snapshot(fit.version)
        return Edition(Database(edition.storage, then)).read(query).records
    return []  # `gc` has taken that version.


def methods(
    fit: Output,
    data_sets: Sequence[Mapping[str, Any]],
    score: Mapping[str, Any] | None,
    version: int,
) -> dict[str, Any]:
    """Return the `methods`, `parameters` and `citations` of a page."""
    kind, where = fit.info["step"], fit.info.get("where")
    description, citations = DESCRIPTIONS.get(kind, (f"The model is spikelake's {kind}.", []))
    data = "; ".join(
        f"{counted(source['units'], 'unit')} in {counted(source['sessions'], 'session')} of "
        f"the data set {source['dataset']} ({MODALITIES[source['modality']]})"
        for source in data_sets
    )
    sentences = [
        f"The data were {data or 'units that are not in the lake now'}{f', chosen by {where}' if where else ''}."
    ]
    sentences.append(description)
    if score:
        classes = ", ".join(fit.info["classes"])
        sentences += [f"The classes were {classes}, in the scheme {fit.info['scheme']}."]
        sentences += [_scoring(score)]
    sentences.append(
        f"Results are those of version {version} of the lake, read with spikelake {__version__}."
    )
    parameters = {
        name: value if isinstance(value, str) else json.dumps(value)
        for name, value in fit.info["parameters"].items()
        if value is not None
    }
    credits = dict.fromkeys(source["citation"] for source in data_sets if source["citation"])
    return {
        "methods": " ".join(" ".join(sentences).split()),
        "parameters": parameters,
        "citations": [*citations, *credits],
    }


def _scoring(score: Mapping[str, Any]) -> str:
    if score["balanced_accuracy"] is None:
        return f"The model has no held-out score: {score['unscored_reason']}."
    return (
        f"In stratified folds that held out whole {score['split_by']}s, the balanced accuracy of "
        f"the pooled test predictions was {score['balanced_accuracy']:.3f}, against "
        f"{score['chance']:.3f} by chance."
    )
