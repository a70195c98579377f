"""Per-unit features: one module a family, and the step that keeps them up to date."""

from spikelake.featurestore import band_power, iei_histograms, psth, spike_stats, trial_counts

__all__ = ["band_power", "iei_histograms", "psth", "spike_stats", "trial_counts"]
