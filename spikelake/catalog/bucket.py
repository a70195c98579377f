"""A lake on S3 or a store that speaks its protocol."""

import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

from obstore.exceptions import AlreadyExistsError, NotSupportedError, PreconditionError
from obstore.store import S3Store
from platformdirs import user_cache_path

from spikelake.catalog.storage import Storage, unique_name
from spikelake.errors import LakeError
from spikelake.hashing import hash_values

# With none of these, obstore would go looking for an instance's metadata service.
CREDENTIALS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_METADATA_ENDPOINT",
    "AWS_SKIP_SIGNATURE",
)
SECRETS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
PARALLEL_READS = 16
LARGEST_SINGLE_PUT = 1 << 30
# An empty file that makes a folder exist, which a bucket has no other way to say.
MARKER = ".lake"


class Bucket(Storage):
    advice = "Check the bucket's name, AWS_ENDPOINT_URL, AWS_REGION and the credentials."

    def __init__(self, url: str) -> None:
        if not re.fullmatch(r"s3://[\w.-]+(/[^?#]*)?", url):
            raise LakeError(
                "A lake is a folder or s3://BUCKET/PREFIX. Give the server and the credentials in "
                "AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        super().__init__(url.rstrip("/"))
        self._endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT", "")
        self._exclusive = False

    @cached_property
    def objects(self) -> Any:
        if not any(map(os.environ.get, CREDENTIALS)):
            raise LakeError(
                f"To reach {self.root}, set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        bucket, _, prefix = self.root.removeprefix("s3://").partition("/")
        patience: Any = {"max_retries": 5, "retry_timeout": timedelta(seconds=60)}
        return S3Store(
            bucket,
            prefix=prefix or None,
            client_options={"allow_http": self._endpoint.startswith("http://"), "timeout": "10m"},
            retry_config=patience,
        )

    @cached_property
    def _cache(self) -> Path:
        folder = user_cache_path("spikelake")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder / hash_values(self._endpoint, self.root)

    def location(self, path: str) -> str:
        return f"{self.root}/{path}"

    def local_files(self, paths: Sequence[str]) -> list[str]:
        """Copy tables to this user's cache. They never change, so a copy is never stale."""

        def fetch(path: str) -> None:
            target = self._cache / path
            target.parent.mkdir(parents=True, exist_ok=True)
            staged = target.with_name(unique_name())
            staged.write_bytes(self.read(path))
            staged.replace(target)

        if absent := [path for path in paths if not (self._cache / path).exists()]:
            with ThreadPoolExecutor(PARALLEL_READS) as pool:
                list(pool.map(fetch, absent))
        return [str(self._cache / path) for path in paths]

    def has_folder(self, path: str) -> bool:
        with self._explained("list", path):
            return any(next(iter(self.objects.list(path, chunk_size=1)), ()))

    def make_folder(self, path: str) -> None:
        self._check_exclusive_create()
        if not self.has_folder(path):
            self.write(f"{path}/{MARKER}", b"")

    def names(self, folder: str, after: str = "") -> list[str]:
        with self._explained("list", folder):
            found = self.objects.list(
                folder, offset=f"{folder}/{after}" if after else None
            ).collect()
        return [entry["path"].rpartition("/")[2] for entry in found]

    def walk(self, folder: str) -> dict[str, tuple[int, float]]:
        with self._explained("list", folder):
            found = self.objects.list(folder).collect()
        return {
            entry["path"]: (entry["size"], entry["last_modified"].timestamp()) for entry in found
        }

    def write(self, path: str, data: bytes | memoryview) -> None:
        with self._explained("write", path):
            self.objects.put(path, data, use_multipart=len(data) > LARGEST_SINGLE_PUT)

    def create(self, path: str, data: bytes) -> bool:
        self._check_exclusive_create()
        if self._put_if_absent(path, data):
            return True
        # A request whose reply was lost is sent again, and finds its own file.
        with suppress(LakeError):
            return self.read(path) == data
        return False

    def delete(self, paths: Sequence[str]) -> None:
        if paths:
            with self._explained("delete", paths[0]), suppress(FileNotFoundError):
                self.objects.delete(list(paths))
        for path in paths:
            (self._cache / path).unlink(missing_ok=True)

    def failure(self, verb: str, path: str, error: Exception) -> LakeError:
        text = re.sub(r"://[^/@\s]+@", "://", str(error))
        for secret in filter(None, map(os.environ.get, SECRETS)):
            text = text.replace(secret, "***")  # Some servers quote the key that they refuse.
        kind = FileNotFoundError if isinstance(error, FileNotFoundError) else OSError
        return super().failure(verb, path, kind(text))

    def _put_if_absent(self, path: str, data: bytes) -> bool:
        with self._explained("write", path):
            try:
                self.objects.put(path, data, mode="create")
            except (AlreadyExistsError, PreconditionError):
                return False
            except NotSupportedError:
                raise self._not_exclusive() from None
        return True

    def _check_exclusive_create(self) -> None:
        """Some stores ignore `If-None-Match`. Two writers there would lose each other's commits."""
        if not self._exclusive:
            probe = f"_index/{unique_name()}.probe"
            made = [self._put_if_absent(probe, data) for data in (b"1", b"2")]
            with suppress(LakeError):  # A writer need not be allowed to delete; `gc` will.
                self.delete([probe])
            if made[1]:
                raise self._not_exclusive()
            self._exclusive = True

    def _not_exclusive(self) -> LakeError:
        return LakeError(
            f"The store behind {self.root} cannot create a file exclusively (If-None-Match), so "
            "writers could overwrite each other's commits. Upgrade it, or keep the lake elsewhere."
        )
