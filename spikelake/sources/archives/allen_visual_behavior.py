"""The Visual Behavior Neuropixels survey, whose manifests give each file's version and hash."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from spikelake.errors import InputError, NotFoundError
from spikelake.sources.allen.anatomy import read_csv
from spikelake.sources.allen.cre_lines import cre_line
from spikelake.sources.allen.credit import TERMS, VISUAL_BEHAVIOR
from spikelake.sources.format import naming
from spikelake.sources.nwb import read_nwb_file
from spikelake.sources.pull.archive import Archive, Credit, Offer, PullOptions, UnavailableError
from spikelake.sources.remote.client import Client, MissingError, parse_json
from spikelake.sources.remote.files import Digest, File
from spikelake.sources.remote.stores import Folder, open_store

BUCKET = "https://visual-behavior-neuropixels-data.s3.us-west-2.amazonaws.com"
PROJECT = "visual-behavior-neuropixels"
MANIFEST = PROJECT + "_project_manifest_v{}.json"
RELEASE = r"\d+\.\d+\.\d+"
# The bucket keeps manifests in a folder, and the AllenSDK at the top of its cache.
IN_BUCKET, IN_CACHE = f"{PROJECT}/manifests/", ""


class VisualBehavior(Archive):
    name = dataset = "allen-visual-behavior"

    def __init__(
        self, client: Client, origin: str | None, version: str | None, options: PullOptions
    ) -> None:
        self._store = open_store(origin or BUCKET, client, whole_files=options.whole_files)
        self._local = isinstance(self._store, Folder)
        self._folder = IN_CACHE if self._local and not self._releases(IN_BUCKET) else IN_BUCKET
        self._version, self.uri = version or self._newest(), self._store.uri
        self.credit = Credit(self._version, TERMS, VISUAL_BEHAVIOR)
        manifest = self._manifest()
        listing = self._file(manifest["metadata_files"]["ecephys_sessions"])
        column = manifest["metadata_file_id_column_name"]
        with listing.whole() as path, naming(listing.uri):
            sessions = read_csv(path, ["ecephys_session_id", "genotype", column])
        sessions = sessions[sessions[column] >= 0]  # The others have no file of their own.
        names = sessions["ecephys_session_id"].astype(int).astype(str).tolist()
        self.sessions = sessions.assign(cre_line=sessions["genotype"].map(cre_line)).set_axis(names)
        self._entries = {
            name: manifest["data_files"].get(str(int(file_id)))
            for name, file_id in self.sessions[column].items()
        }

    def offer(self, name: str) -> Offer:
        if (entry := self._entries[name]) is None:
            raise UnavailableError(f"manifest {self._version} has no file for it.")
        file = self._file(entry)
        if self._local:
            try:
                file.version()
            except MissingError as error:
                raise UnavailableError(str(error)) from None
        return Offer(entry["file_hash"], [file], lambda: file.read_hdf5(read_nwb_file))

    def _releases(self, folder: str) -> list[str]:
        pattern = re.escape(MANIFEST).replace(re.escape("{}"), f"({RELEASE})")
        names: list[str] = []
        with suppress(MissingError):
            names = self._store.names(folder)
        return [found[1] for name in names if (found := re.fullmatch(pattern, name))]

    def _newest(self) -> str:
        if not (releases := self._releases(self._folder)):
            raise MissingError(
                f"{self._store.uri} lists no manifest under {IN_BUCKET}. Check --from, or name "
                f"the release, as in {self.dataset}@0.5.0."
            )
        return max(releases, key=lambda release: [int(part) for part in release.split(".")])

    def _manifest(self) -> dict[str, Any]:
        if not re.fullmatch(RELEASE, self._version):
            raise InputError(f"Name a release as in {self.dataset}@0.5.0, not {self._version!r}.")
        key = self._folder + MANIFEST.format(self._version)
        try:
            return parse_json(self._store.read(key), f"{self.uri}/{key}")
        except MissingError:
            raise NotFoundError("release", self._version, self._releases(self._folder)) from None

    def _file(self, entry: dict[str, str]) -> File:
        """Take only the path from a manifest's URL, whose host is the archive's own."""
        key = unquote(urlsplit(entry["url"]).path).removeprefix("/")
        if self._folder == IN_CACHE:
            key = f"{PROJECT}-{self._version}/{key.partition('/')[2]}"
        return self._store.file(key, Digest("blake2b", entry["file_hash"]), entry["version_id"])
