"""What AllenSDK reads from a file. Usage: `ecephys FILE OUT`, `ophys FILE OUT` or `time FILE`."""

import sys
import time
import warnings
from pathlib import Path

import numpy as np

warnings.simplefilter("ignore")

from allensdk.brain_observatory.ecephys.ecephys_session import EcephysSession  # noqa: E402
from allensdk.core.brain_observatory_nwb_data_set import BrainObservatoryNwbDataSet  # noqa: E402

DEFAULT_FILTER = {
    "amplitude_cutoff_maximum": 0.1,
    "presence_ratio_minimum": 0.95,
    "isi_violations_maximum": 0.5,
}


def load(path):
    session = EcephysSession.from_nwb_path(path, api_kwargs=DEFAULT_FILTER)
    return session, session.units, session.stimulus_presentations, session.spike_times


def seconds_to_load(path):
    start = time.perf_counter()
    load(path)
    print(time.perf_counter() - start)


def ecephys(path, out):
    session, units, presentations, trains = load(path)
    units.to_csv(Path(out, "units.csv"))
    presentations.to_csv(Path(out, "presentations.csv"))
    session.optogenetic_stimulation_epochs.to_csv(Path(out, "light.csv"))
    peaks = {
        f"waveform{unit}": session.mean_waveforms[unit].sel(channel_id=channel).values
        for unit, channel in units["peak_channel_id"].items()
    }
    spikes = {f"spikes{unit}": train for unit, train in trains.items()}
    speed = session.running_speed
    np.savez(Path(out, "arrays"), **peaks, **spikes, running=speed[["start_time", "velocity"]])


def ophys(path, out):
    data = BrainObservatoryNwbDataSet(path)
    for stimulus in data.list_stimuli():
        data.get_stimulus_table(stimulus).to_csv(Path(out, f"{stimulus}.csv"), index=False)
    times, cells = data.get_fluorescence_timestamps(), data.get_cell_specimen_ids()
    np.savez(Path(out, "arrays"), times=times, cells=cells)


if __name__ == "__main__":
    {"ecephys": ecephys, "ophys": ophys, "time": seconds_to_load}[sys.argv[1]](*sys.argv[2:])
