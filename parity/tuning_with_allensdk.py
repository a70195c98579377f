"""Prints the seconds that AllenSDK takes for tuning and receptive fields of a loaded session."""

import sys
import time

from read_with_allensdk import load


def main(path):
    from allensdk.brain_observatory.ecephys import stimulus_analysis

    session = load(path)[0]
    seconds = []
    start = time.perf_counter()
    drifting = stimulus_analysis.DriftingGratings(session)
    static = stimulus_analysis.StaticGratings(session)
    # Only the measures that `tuning` has too, not all of `.metrics`.
    for unit in drifting.unit_ids:
        frequency = drifting._get_pref_tf(unit)
        drifting._get_pref_ori(unit)
        drifting._get_selectivity(unit, frequency, "osi")
        drifting._get_selectivity(unit, frequency, "dsi")
        drifting._get_fano_factor(unit, drifting._get_preferred_condition(unit))
        drifting._get_lifetime_sparseness(unit)
        static._get_pref_ori(unit)
        static._get_osi(unit, static._get_pref_sf(unit), static._get_pref_phase(unit))
    seconds.append(time.perf_counter() - start)
    start = time.perf_counter()
    fields = stimulus_analysis.ReceptiveFieldMapping(session)
    for unit in fields.unit_ids:
        fields._get_rf_stats(unit)
    print(*seconds, time.perf_counter() - start)


if __name__ == "__main__":
    main(sys.argv[1])
