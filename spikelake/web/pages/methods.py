"""A methods paragraph for a fitted model, with its parameters and what to cite."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from spikelake.catalog.snapshot import Output
from spikelake.errors import counted
from spikelake.version import __version__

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


def methods(
    fit: Output, sources: Sequence[Mapping[str, Any]], score: Mapping[str, Any] | None, version: int
) -> dict[str, Any]:
    """Return the `methods`, `parameters` and `citations` of a page."""
    kind, where = fit.info["step"], fit.info.get("where")
    description, citations = DESCRIPTIONS.get(kind, (f"The model is spikelake's {kind}.", []))
    data = "; ".join(
        f"{counted(source['units'], 'unit')} in {counted(source['sessions'], 'session')} of "
        f"the data set {source['dataset']} ({MODALITIES[source['modality']]})"
        for source in sources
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
    credits = dict.fromkeys(source["citation"] for source in sources if source["citation"])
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
