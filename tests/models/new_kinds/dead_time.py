"""Each unit's dead time: a low quantile of its intervals."""

import numpy as np

from spikelake.catalog.sessions import read_session, unit_ids_of
from spikelake.catalog.tables import write_table
from spikelake.models.sessionwise import UnitJob
from spikelake.steps.step import Parameters
from spikelake.trains import split


class Settings(Parameters):
    quantile: float = 0.01


class DeadTime(UnitJob):
    def fit_session(self, storage, fit, session, unit_ids):
        recording, share = read_session(storage, session), fit.info["parameters"]["quantile"]
        ids = unit_ids_of(session.slot.session_id, recording)
        trains = dict(
            zip(ids, split(recording.trains.times, recording.trains.offsets), strict=True)
        )
        intervals = [np.diff(trains[unit_id]) for unit_id in unit_ids]
        seconds = [np.quantile(own, share) if len(own) else None for own in intervals]
        columns = {"model": fit.slot.name, "unit_id": unit_ids, "dead_time": seconds}
        return {"tables": {"dead_times": write_table(storage, "dead_times", columns)}}


JOB = DeadTime(version=1, parameters=Settings)
