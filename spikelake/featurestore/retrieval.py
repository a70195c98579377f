"""Reading stored features back."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from spikelake.catalog.arrays import open_dataset
from spikelake.catalog.snapshot import Slot, Snapshot
from spikelake.catalog.storage import Storage
from spikelake.errors import InputError, NotFoundError, some

if TYPE_CHECKING:
    import xarray as xr


def open_array(
    storage: Storage, snapshot: Snapshot, name: str, session_id: str, stimulus: str | None = None
) -> "xr.DataArray":
    """Open one session's array feature lazily."""
    return open_dataset(storage, _record(snapshot, name, session_id, stimulus))[name]


def open_model_array(
    storage: Storage, snapshot: Snapshot, model: str, name: str, session_id: str | None
) -> "xr.DataArray":
    """Open an array that a fit holds, for itself or for one session."""
    fit = snapshot.fit(model)
    own = [fit, *(output for output in snapshot.outputs.values() if fit.as_need in output.needs)]
    found = {output.slot.session_id: output for output in own if name in output.arrays}
    if not found:
        raise NotFoundError(f"array of {model} named", name, {n for o in own for n in o.arrays})
    if session_id is None and len(found) == 1:
        [session_id] = found
    if session_id not in found:
        raise NotFoundError(f"{name} for the session", session_id, found)
    [array] = open_dataset(storage, found[session_id].arrays[name]).data_vars.values()
    return array


def _record(
    snapshot: Snapshot, name: str, session_id: str, stimulus: str | None
) -> Mapping[str, Any]:
    snapshot.session(session_id)
    output = snapshot.get(Slot("feature", name, session_id))
    if output is None:
        found = snapshot.find("feature")
        names = {o.slot.name for o in found if o.arrays and o.slot.session_id == session_id}
        raise NotFoundError(f"array of {session_id} named", name, names, "See `spikelake compute`.")
    if "skipped" in output.info:
        raise InputError(f"{session_id} has no {name}: {output.info['skipped']}.")
    if not output.arrays:
        raise InputError(f"{name} is a table. Read it with SQL.")
    if stimulus is None and len(output.arrays) > 1:
        raise InputError(f"{session_id} has several stimuli. Name one: {some(output.arrays, 20)}.")
    if stimulus is not None and stimulus not in output.arrays:
        raise NotFoundError("stimulus", stimulus, filter(None, output.arrays))
    return output.arrays[stimulus or next(iter(output.arrays))]
