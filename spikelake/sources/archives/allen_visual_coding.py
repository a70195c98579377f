"""The Visual Coding surveys, from their bucket or from an AllenSDK cache, which is laid out alike.

Neither has versions or hashes, so a file is new when its size or its ETag is.
"""

from io import BytesIO
from typing import Any

import pandas as pd

from spikelake.errors import InputError
from spikelake.hashing import hash_bytes
from spikelake.sources.allen import anatomy, ophys
from spikelake.sources.allen.cre_lines import CELL_CLASSES, cre_line
from spikelake.sources.allen.credit import NEUROPIXELS, TERMS, TWO_PHOTON
from spikelake.sources.format import Recording, naming
from spikelake.sources.nwb import read_nwb_file
from spikelake.sources.pull.archive import Archive, Credit, Offer, PullOptions, UnavailableError
from spikelake.sources.remote.client import (
    ArchiveError,
    Client,
    ForbiddenError,
    MissingError,
    parse_json,
    shown_place,
)
from spikelake.sources.remote.files import File
from spikelake.sources.remote.stores import Folder, open_store

BUCKET = "https://allen-brain-observatory.s3.us-west-2.amazonaws.com"
LAYER_TABLE = (
    "https://raw.githubusercontent.com/AllenInstitute/neuropixels_platform_paper/HEAD/data/"
    + anatomy.LAYERS
)


class _Survey(Archive):
    prefix: str

    def _open(
        self,
        client: Client,
        origin: str | None,
        version: str | None,
        options: PullOptions,
        key: str,
    ) -> bytes:
        """Find the survey by its main table, under the bucket's prefix or at the origin itself."""
        if version is not None:
            raise InputError(f"{self.dataset} has no versions. Name it without one.")
        self._store = open_store(origin or BUCKET, client, whole_files=options.whole_files)
        refusal = None
        for root in (self.prefix, ""):
            self._root, self.uri = root, f"{self._store.uri}/{root}".rstrip("/")
            try:
                return self._store.read(root + key)
            except ForbiddenError as error:
                refusal = refusal or error
            except MissingError:
                continue
        if refusal:
            raise refusal
        raise MissingError(
            f"{self._store.uri} has no {key}, either at its top or under {self.prefix} (404). "
            "Give --from the root of the bucket, or an AllenSDK cache folder."
        )

    def _file(self, key: str, *, optional: bool = False) -> File:
        file = self._store.file(self._root + key)
        try:
            file.version()
        except (MissingError, ForbiddenError) as error:
            # A cache lists every session, but holds only those that somebody once asked for.
            if optional or isinstance(self._store, Folder):
                raise UnavailableError(str(error)) from None
            raise
        return file


class NeuropixelsOptions(PullOptions):
    """`layers` is the path or address of `layer_info.csv`, or `none`."""

    layers: str | None = None


class Neuropixels(_Survey):
    Options = NeuropixelsOptions
    name = dataset = "allen-neuropixels"
    prefix = "visual-coding-neuropixels/ecephys-cache/"

    def __init__(
        self, client: Client, origin: str | None, version: str | None, options: NeuropixelsOptions
    ) -> None:
        data = self._open(client, origin, version, options, "sessions.csv")
        sessions = self._parse(data, "sessions.csv", ["id", "session_type", "genotype"])
        probes = self._table("probes.csv", ["id", "ecephys_session_id", "name"])
        channels = self._table(anatomy.CHANNELS, anatomy.CHANNEL_COLUMNS)
        layers = self._layers(client, options.layers or (None if origin else LAYER_TABLE))
        self._anatomy = anatomy.Anatomy(channels, layers)
        self._side_tables = {anatomy.CHANNELS: _hash_if_found(channels, anatomy.CHANNEL_COLUMNS)}
        if options.layers != "none":
            self._side_tables[anatomy.LAYERS] = _hash_if_found(layers, anatomy.LAYER_COLUMNS)
        self._channel_hashes: dict[int, str] = {}

        sessions = sessions[sessions["has_nwb"].eq(True)] if "has_nwb" in sessions else sessions
        ids = sessions["id"].astype(int)
        sessions = sessions.assign(cre_line=sessions["genotype"].map(cre_line))
        if probes is not None:
            sessions["probes"] = _lists(probes["name"], probes["ecephys_session_id"], ids)
            sessions["probe_count"] = sessions["probes"].map(len)
        if probes is not None and channels is not None:
            owners = channels["ecephys_probe_id"].map(probes.set_index("id")["ecephys_session_id"])
            if "ecephys_structure_acronym" in channels:
                sessions["areas"] = _lists(channels["ecephys_structure_acronym"], owners, ids)
            used = channels[anatomy.CHANNEL_COLUMNS].groupby(owners)
            self._channel_hashes = {int(owner): _hash_table(rows) for owner, rows in used}
        self.sessions = sessions.set_axis(ids.astype(str).tolist())
        published = sessions.get("published_at", pd.Series(dtype="str")).dropna()
        self.credit = Credit(max(published, default="")[:10] or None, TERMS, NEUROPIXELS)
        lacks = {
            anatomy.CHANNELS: "no left-right position but that in their file.",
            anatomy.LAYERS: f"no cortical layer. For layers, add --set layers={LAYER_TABLE}",
        }
        self.notes = [
            f"{self.uri} has no {table}, so units that are read now get {lacks[table]}"
            for table, found in self._side_tables.items()
            if found is None
        ]

    def offer(self, name: str) -> Offer:
        file = self._file(f"session_{name}/session_{name}.nwb")

        def read() -> Recording:
            recording = file.read_hdf5(read_nwb_file)
            return self._anatomy.amend(_of_session(recording, name))

        tables = dict(self._side_tables)
        if own := self._channel_hashes.get(int(name)):
            tables[anatomy.CHANNELS] = own
        return Offer(file.version(), [file], read, side_tables=tables)

    def _table(self, key: str, columns: list[str]) -> pd.DataFrame | None:
        try:
            return self._parse(self._store.read(self._root + key), key, columns)
        except (MissingError, ForbiddenError):
            return None

    def _parse(self, data: bytes, key: str, columns: list[str]) -> pd.DataFrame:
        with naming(f"{self.uri}/{key}"):
            return anatomy.read_csv(BytesIO(data), columns)

    def _layers(self, client: Client, origin: str | None) -> pd.DataFrame | None:
        """Only the archive's own address implies the layers' one: a mirror stays on its own."""
        if origin is None:
            return self._table(anatomy.LAYERS, anatomy.LAYER_COLUMNS)
        if origin == "none":
            return None
        try:
            table = BytesIO(client.get(origin)) if "://" in origin else origin
        except ArchiveError as error:
            raise ArchiveError(f"{error} Or do without layers: --set layers=none.") from None
        with naming(shown_place(origin)):
            return anatomy.read_csv(table, anatomy.LAYER_COLUMNS)


class TwoPhoton(_Survey):
    name = dataset = "allen-2p"
    prefix = "visual-coding-2p/"
    credit = Credit(None, TERMS, TWO_PHOTON)

    def __init__(
        self, client: Client, origin: str | None, version: str | None, options: PullOptions
    ) -> None:
        key = "ophys_experiments.json"
        listed = parse_json(self._open(client, origin, version, options, key), f"{self.uri}/{key}")
        sound = [one for one in listed if not (one.get("experiment_container") or {}).get("failed")]
        self.sessions = pd.DataFrame(
            [_experiment(one) for one in sound], index=[str(int(one["id"])) for one in sound]
        )

    def offer(self, name: str) -> Offer:
        file = self._file(f"ophys_experiment_data/{name}.nwb")
        events = self._file(ophys.events_key(name), optional=True)

        def read() -> Recording:
            with events.whole() as path:
                recording = file.read_hdf5(lambda opened, _: ophys.read_ophys(opened, path))
            return _of_session(recording, name)

        return Offer([file.version(), events.version()], [file, events], read)


def _experiment(listed: dict[str, Any]) -> dict[str, Any]:
    donor = listed["specimen"]["donor"]
    drivers = [
        line["name"]
        for line in donor["transgenic_lines"]
        if line["transgenic_line_type_name"] == "driver"
    ]
    line = cre_line(";".join(drivers))
    kept = ("id", "experiment_container_id", "imaging_depth", "date_of_acquisition", "specimen_id")
    return {
        **{name: listed.get(name) for name in kept},
        "session_type": listed["stimulus_name"],
        "area": listed["targeted_structure"]["acronym"],
        "genotype": donor.get("full_genotype"),
        "sex": donor.get("sex"),
        "cre_line": line,
        "cell_class": CELL_CLASSES.get(line or ""),
    }


def _of_session(recording: Recording, name: str) -> Recording:
    if recording.get("name") != name:
        raise InputError(f"this is not the Allen Institute's session {name}. Use another mirror.")
    return recording


def _lists(values: pd.Series, owners: pd.Series, ids: pd.Series) -> pd.Series:
    """Gather each session's distinct values."""
    found = {owner: sorted(set(own.dropna())) for owner, own in values.groupby(owners)}
    return ids.map(lambda session: found.get(session, []))


def _hash_if_found(table: pd.DataFrame | None, columns: list[str]) -> str | None:
    return None if table is None else _hash_table(table[columns])


def _hash_table(table: pd.DataFrame) -> str:
    return hash_bytes(table.to_csv(index=False, lineterminator="\n").encode())
