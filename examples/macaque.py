"""Macaque V1 under gratings: counts in 10 ms bins, laid end to end as events at bin centres.

Data: Tolias, Ecker, Berens and Bethge (bethgelab.org/datasets/v1gratings; Ecker et al. 2010,
Science 327), CC BY-NC-ND 3.0, so do not pass on the lake that this makes. Give the folder with
`data_v1_binned_moving.mat` and `data_v1_binned_static.mat` as the argument.
"""

import numpy as np
import pandas as pd
from local_copy import data_folder
from scipy.io import loadmat

import spikelake

BIN_SIZE, SHOWN_FOR = 0.01, 0.5
STIMULI = {"moving": "drifting_gratings", "static": "static_gratings"}

lake, folder = spikelake.open(), data_folder("macaque-v1-gratings")
for kind, stimulus in STIMULI.items():
    for data in loadmat(folder / f"data_v1_binned_{kind}.mat", simplify_cells=True)["data"]:
        n_units, n_conditions, n_bins, n_repeats = data["spikes"].shape
        # The source has no clock, so the trials get one: a second apart, repeat after repeat.
        onsets = 1.0 + np.arange(n_repeats * n_conditions)
        trials = pd.DataFrame(data["conditions"] * n_repeats).assign(
            stimulus_name=stimulus, start_time=onsets, stop_time=onsets + SHOWN_FOR
        )
        session = spikelake.Session.from_counts(
            f"{kind}_{data['date']}",
            data["spikes"].transpose(0, 3, 1, 2).reshape(n_units, -1, n_bins),
            BIN_SIZE,
            starts=onsets + data["times"][0] / 1000 - BIN_SIZE / 2,
            trials=trials,
            units={
                "area": "V1",
                "contamination": data["contamination"],
                "tetrode": data["tetrode"],
            },
            subject_id=data["subject"],
        )
        print(lake.add(session, dataset="macaque"))
