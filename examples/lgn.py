"""Add one LGN neuron under full-field white noise to the lake, with its stimulus.

The cell is the example of the Butts lab's NIM toolbox (McFarland, Cui and Butts, 2013, PLoS
Computational Biology 9:e1003142). Its public origin is `data/LGN_FFdata.mat` in
https://github.com/ywcui1990/pyNIM.

    python examples/lgn.py [FOLDER_WITH_THAT_FILE]
    spikelake fit nim --figures figures
"""

from pathlib import Path

import numpy as np
from local_copy import data_folder
from scipy.io import loadmat

import spikelake

# The file does not say when each repeat was shown, so they are laid out this far apart.
PAUSE_FRAMES = 120


def read_lgn(folder: Path) -> spikelake.Session:
    """Put two minutes of unique noise and then the 64 repeats of ten seconds on one clock."""
    file = loadmat(folder / "LGN_FFdata.mat", squeeze_me=True)
    frame, marked = file["DTstim"], file["FFspksR"]
    # A -1 ends each repeat's spike times.
    repeats = [times[times >= 0] for times in np.split(marked, np.flatnonzero(marked < 0))[:-1]]
    trains, stimuli = (
        [file["FFspks"], *repeats],
        [file["FFstim"]] + [file["FFstimR"]] * len(repeats),
    )

    lengths = np.array([len(stimulus) for stimulus in stimuli])
    firsts = np.r_[0, np.cumsum(lengths + PAUSE_FRAMES)[:-1]]
    starts, stops = firsts * frame, (firsts + lengths) * frame
    pause = np.full(PAUSE_FRAMES, np.nan)
    luminance = np.concatenate([np.r_[stimulus, pause] for stimulus in stimuli])
    spikes = np.concatenate([start + times for start, times in zip(starts, trains, strict=True)])
    return spikelake.Session(
        "full_field",
        {"cell": spikes},
        units={"area": ["LGN"]},
        observed=np.column_stack([starts, stops]),
        trials={"stimulus_name": "repeat", "start_time": starts[1:], "stop_time": stops[1:]},
        series={"luminance": spikelake.TimeSeries(luminance, rate=1 / frame)},
    )


if __name__ == "__main__":
    print(spikelake.open().add(read_lgn(data_folder("lgn-butts")), dataset="lgn"))
