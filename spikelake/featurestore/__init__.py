"""Per-unit features: one module a family, and the step that keeps them up to date."""

# Importing a family registers its features.
from spikelake.featurestore import (  # noqa: F401
    autocorrelogram,
    band_power,
    iei_histograms,
    optotagging,
    population_coupling,
    psd,
    psth,
    receptive_fields,
    responses,
    responsiveness,
    scene_ratio,
    spike_quality,
    spike_stats,
    trial_counts,
    tuning,
    waveforms,
)
