"""Hippocampal tetrode recordings: flat spike times with an index, as NWB keeps them.

Data: the nelpy project's example data (github.com/nelpy/example-data, MIT licence), with each
session's `spikes.mat` flattened to an .npz of `spike_times`, `spike_times_index`, `tetrode` and
`cluster`. Give the folder of your copy as the argument.
"""

import numpy as np
from local_copy import data_folder

import spikelake

lake = spikelake.open()
for path in sorted(data_folder("hippocampus-nelpy").glob("*.npz")):
    data = np.load(path)
    session = spikelake.Session(
        path.stem,
        data["spike_times"],
        offsets=[0, *data["spike_times_index"]],
        units={"tetrode": data["tetrode"], "cluster": data["cluster"]},
    )
    print(lake.add(session, dataset="hippocampus"))
