"""From NWB files to features and cell types, as a careful user would do it without spikelake.

Run it as `python usual_script.py FOLDER N`. One unit in N gets its spectrum from SciPy's
`periodogram`, and the others (all, if N is 0) from a bare single-precision FFT, which is quicker.
It uses every core, a file on each.
"""

import sys
from pathlib import Path

import neo
import numpy as np
import pandas as pd
import quantities as pq
from elephant import statistics
from joblib import Parallel, delayed
from pynwb import NWBHDF5IO
from scipy import fft, signal, stats
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

BANDS = {"delta": (0.1, 4), "theta": (4, 8), "alpha": (8, 12), "beta": (12, 40), "gamma": (40, 100)}


def interval_statistics(train: neo.SpikeTrain) -> dict[str, float]:
    """Return Elephant's numbers where it has them, else NumPy's and SciPy's."""
    intervals = statistics.isi(train)
    plain = intervals.magnitude
    shape, _, scale = stats.gamma.fit(plain[plain < 3], floc=0)
    return {
        "firing_rate": float(statistics.mean_firing_rate(train)),
        "cv": float(statistics.cv(plain)),
        "cv2": statistics.cv2(intervals),
        "lv": statistics.lv(intervals),
        "lvr": statistics.lvr(intervals, R=5 * pq.ms),
        "isi_rate": 1 / plain.mean(),
        "isi_min": plain.min(),
        "isi_max": plain.max(),
        "isi_median": np.median(plain),
        "isi_std": plain.std(),
        "isi_mode": (np.histogram(plain + 1e-9, 128, (0, 3))[0].argmax() + 0.5) * 3 / 128,
        "gamma_shape": shape,
        "gamma_rate": 1 / scale,
    }


def band_powers(times: np.ndarray, duration: float, method: str) -> dict[str, float]:
    """Return the mean periodogram of the rate in 1 ms bins, in each band."""
    counts = np.bincount((times * 1000 + 1e-6).astype(int), minlength=round(duration * 1000))
    counts = counts.astype(np.float32)
    if method == "periodogram":
        power = 1e6 * signal.periodogram(counts, 1000.0)[1]
    else:
        power = 2 / duration * np.abs(fft.rfft(counts)[: round(100 * duration)]) ** 2
    return {
        f"psd_{name}": power[round(low * duration) : round(high * duration)].mean()
        for name, (low, high) in BANDS.items()
    }


def describe(path: Path, every: int) -> pd.DataFrame:
    with NWBHDF5IO(path) as reader:
        units = reader.read().units.to_dataframe()
    rows = {}
    for unit in units.itertuples():
        duration = unit.obs_intervals[-1, 1]
        train = neo.SpikeTrain(unit.spike_times, units="s", t_stop=duration)
        method = "periodogram" if every and unit.Index % every == 0 else "fft"
        spectrum = band_powers(unit.spike_times, duration, method)
        rows[f"{path.stem}/{unit.Index}"] = interval_statistics(train) | spectrum
    table = pd.DataFrame.from_dict(rows, orient="index")
    return table.assign(session=path.stem, tag=units["tag"].to_numpy())


def main(folder: str, every: int) -> None:
    files = sorted(Path(folder).glob("*.nwb"))
    units = pd.concat(Parallel(n_jobs=-1)(delayed(describe)(file, every) for file in files))
    features, tagged = units.drop(columns=["session", "tag", "firing_rate"]), units["tag"] != ""
    known = features[tagged], units["tag"][tagged]
    model = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced"))
    folds = GroupKFold(min(5, len(files))).split(*known, units["session"][tagged])
    print(cross_val_score(model, *known, cv=folds, scoring="balanced_accuracy").mean())
    units.assign(label=model.fit(*known).predict(features)).to_parquet("usual.parquet")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
