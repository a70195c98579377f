"""Opto-tagged mouse interneurons, with waveforms, and with light stimulation kept out of features.

Data: CellExplorer's ground truth (github.com/petersenpeter/CellExplorer; Petersen et al. 2021,
Neuron), recorded and labelled by Siegle, McKenzie, English, Senzai and colleagues. The Allen
Institute's units are for non-commercial use. The folder, which is the argument, holds them as
`spikes.parquet`, `units.csv`, `waveforms.csv` and `stim_intervals.csv.gz`.
"""

import numpy as np
import pandas as pd
from local_copy import data_folder

import spikelake

lake, folder = spikelake.open(), data_folder("cellexplorer-optotagged")
units = pd.read_csv(folder / "units.csv", dtype={"session": str, "animal": str})
ticks = pd.read_parquet(folder / "spikes.parquet").groupby("unit_id")["tick"]
waveforms = pd.read_csv(folder / "waveforms.csv").groupby("unit_id")
light = pd.read_csv(folder / "stim_intervals.csv.gz", dtype={"session": str})

for name, own in units.groupby("session"):
    shapes = [waveforms.get_group(unit) for unit in own["unit_id"]]
    session = spikelake.Session(
        name,
        {u.unit_id: ticks.get_group(u.unit_id).to_numpy() / u.tick_hz for u in own.itertuples()},
        units=own.drop(columns="unit_id").assign(area=own["region"]),
        excluded=light.loc[light["session"] == name, ["start_s", "stop_s"]].to_numpy(),
        waveforms=[shape["filtered_uv"] for shape in shapes],
        waveform_rate=round(1000 / np.diff(shapes[0]["time_ms"]).mean(), -2),
        subject_id=own["animal"].iloc[0],
    )
    print(lake.add(session, dataset="cellexplorer"))

tags = """SELECT unit_id, extra->>'label' AS label, 'optotag' AS evidence
          FROM units WHERE session_id LIKE 'cellexplorer/%'"""
print(lake.label("optotag", sql=tags))
print(lake.label("cell_class", sql=f"FROM ({tags}) WHERE label IN ('PV', 'SST', 'VIP')"))
