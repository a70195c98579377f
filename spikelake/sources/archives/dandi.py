"""Any dandiset with sorted units, through the DANDI Archive's API."""

import re
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote, urlsplit

import pandas as pd

from spikelake.errors import InputError
from spikelake.sources.format import Recording
from spikelake.sources.nwb import read_nwb_file
from spikelake.sources.pull.archive import Archive, Credit, Offer, PullOptions
from spikelake.sources.remote.client import (
    ArchiveError,
    Client,
    MissingError,
    root_address,
    shown,
    shown_place,
)
from spikelake.sources.remote.files import Digest, RemoteFile

API = "https://api.dandiarchive.org/api"
COLUMNS = ["asset_id", "blob", "path", "size", "created", "modified"]
PAGE_SIZE = 1000


class Dandiset(Archive):
    """`version` is `ID` or `ID@VERSION`. The default is the newest published, else the draft."""

    name = "dandi"

    def __init__(
        self, client: Client, origin: str | None, version: str | None, options: PullOptions
    ) -> None:
        wanted = re.fullmatch(r"(\d{1,6})(?:@([\w.]+))?", version or "")
        if not wanted:
            raise InputError("Name a dandiset as dandi:000006, or dandi:000006@0.220126.1855.")
        if origin and "://" not in origin:
            raise InputError(
                f"--from names a DANDI API. For files, use `ingest {shown_place(origin)}`."
            )
        self._client, self._options = client, options
        number = wanted[1].zfill(6)
        try:
            self._api, described = self._find(root_address(origin or API), number)
            release = described["most_recent_published_version"] or {"version": "draft"}
            version = wanted[2] or release["version"]
            address = f"{self._api}/dandisets/{number}/versions/{quote(version)}/"
            assets = pd.DataFrame(self._assets(address)).reindex(columns=COLUMNS)
        except MissingError as error:
            raise MissingError(f"{error} Check the dandiset's number and version.") from None
        self.dataset, self.uri = f"dandi-{number}", shown(address)
        metadata = self._metadata(address)
        terms = ", ".join(metadata.get("license") or []) or None
        self.credit = Credit(version, terms, metadata.get("citation"))
        self.sessions = _sessions(assets)

    def asset(self, name: str) -> str:
        return str(self.sessions.at[name, "path"])

    def offer(self, name: str) -> Offer:
        asset = self.sessions.loc[name]
        address = f"{self._api}/assets/{quote(asset['asset_id'], safe='')}/"
        file = RemoteFile(
            self._client, f"{address}download/", whole_files=self._options.whole_files
        )

        def read() -> Recording:
            if known := self._metadata(address).get("digest", {}).get("dandi:sha2-256"):
                file.digest = Digest("sha256", known)
            return file.read_hdf5(read_nwb_file)

        # New metadata makes a new asset of the same blob.
        content = asset["blob"] if pd.notna(asset["blob"]) else asset["asset_id"]
        return Offer([content, int(asset["size"])], [file], read, int(asset["size"]))

    def _find(self, api: str, number: str) -> tuple[str, Any]:
        try:
            return api, self._client.get_json(f"{api}/dandisets/{number}/")
        except MissingError:
            if api.endswith("/api"):
                raise
        return self._find(f"{api}/api", number)

    def _assets(self, address: str) -> list[dict[str, Any]]:
        query, asked, assets = f"page_size={PAGE_SIZE}", set(), []
        while query:
            if query in asked:
                raise ArchiveError(f"The pages of {shown(address)}assets/ go round in a circle.")
            asked.add(query)
            page = self._client.get_json(f"{address}assets/?{query}")
            assets += page["results"]
            # Only the query is followed, since a mirror's links may name the archive itself.
            query = urlsplit(page["next"] or "").query
        return assets

    def _metadata(self, address: str) -> dict[str, Any]:
        try:
            return self._client.get_json(address)
        except MissingError:
            return {}


def _sessions(assets: pd.DataFrame) -> pd.DataFrame:
    paths = assets["path"].astype("str")
    assets = assets.assign(path=paths, subject_id=paths.str.extract(r"sub-([^/_]+)", expand=False))
    assets = assets[paths.str.lower().str.endswith(".nwb")].drop_duplicates("path")
    stems = assets["path"].map(lambda path: PurePosixPath(path).stem)
    whole = assets["path"].str[: -len(".nwb")].str.replace("/", "_")
    names = stems.mask(stems.duplicated(keep=False), whole)
    # Even so, `a/b.nwb` and `a_b.nwb` would share a name.
    return assets.set_axis(names.mask(names.duplicated(keep=False), assets["path"]).tolist())
