"""Single mouse neurons of known class, each with several recordings on clocks of their own.

Data: the Cascade ground truth (github.com/HelmchenLabSoftware/Cascade; Rupprecht et al. 2021,
Nature Neuroscience, whose table credits the labs that recorded and labelled them). The folder,
which is the argument, holds it as `neurons.csv`, `recordings.csv` and `spikes.parquet`.
"""

import numpy as np
import pandas as pd
from local_copy import data_folder

import spikelake

PAUSE = 10.0

lake, folder = spikelake.open(), data_folder("cascade-ground-truth")
neurons = pd.read_csv(folder / "neurons.csv").rename(columns={"dataset": "study"})
recordings = pd.read_csv(folder / "recordings.csv")
# A neuron's recordings go end to end, with an unobserved pause, so no interval spans two.
lengths = recordings["stop_s"] - recordings["start_s"] + PAUSE
recordings["shift"] = (
    lengths.groupby(recordings["neuron_id"]).cumsum() - lengths - recordings["start_s"]
)
spikes = pd.read_parquet(folder / "spikes.parquet").merge(recordings)
spikes = spikes[spikes["time_s"].between(spikes["start_s"], spikes["stop_s"])]
trains = dict(list((spikes["time_s"] + spikes["shift"]).groupby(spikes["neuron_id"])))

# Neurons were recorded one at a time, so each is a session of its own. Mice are not given, so the
# group in a file's name, or else the study, stands in for the subject that a split holds out.
groups = neurons.set_index("neuron_id").pipe(lambda n: n["group_from_name"].fillna(n["study"]))
sessions = [
    spikelake.Session(
        f"neuron{neuron}",
        {neuron: trains.get(neuron, np.empty(0))},
        units=neurons[neurons["neuron_id"] == neuron].drop(columns="neuron_id"),
        subject_id=groups[neuron],
        observed=own[["start_s", "stop_s"]].add(own["shift"], axis=0).to_numpy(),
    )
    for neuron, own in recordings.groupby("neuron_id")
]
print(len(lake.add(sessions, dataset="cascade")), "sessions")
classes = """SELECT unit_id, extra->>'label' AS label, 'source data set' AS evidence
             FROM units WHERE session_id LIKE 'cascade/%' AND label <> 'FS_putative'"""
print(lake.label("cell_class", sql=classes))
