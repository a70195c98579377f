"""The Lake object. Each command of the command line is one of its methods.

Methods import what they need when they are called, so that a quick query stays quick.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from spikelake.catalog.log import Catalog
from spikelake.catalog.sql import Database
from spikelake.errors import InputError
from spikelake.flows.document import PIPELINE_FILE, default_lake
from spikelake.steps.execution import on_cluster

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    import duckdb
    import pandas as pd
    import xarray as xr

    from spikelake.catalog.schema import Column
    from spikelake.catalog.snapshot import Snapshot
    from spikelake.report import Report
    from spikelake.session import Session

PathLike = str | os.PathLike[str]


def open(path: PathLike | None = None, *, at: int | str | None = None) -> Lake:
    """Open a lake, which the first write creates.

    Parameters
    ----------
    path
        By default `SPIKELAKE_LAKE`, else the lake named in `./spikelake.toml`, else `./lake`.
    at
        A version or tag, for a frozen view that cannot be written to.
    """
    return Lake(path or default_lake(), at=at)


class Lake:
    """One lake. Every read sees the last whole commit, whatever others are writing.

    Methods that write return a `Report`. If some inputs fail, the others are published and an
    `IncompleteError` lists the failures. `where` is a SQL condition over `units` joined to
    `sessions`. `scheduler` is a Dask cluster, or its address, whose workers can reach the lake.
    """

    def __init__(self, path: PathLike, *, at: int | str | None = None) -> None:
        self._catalog = Catalog(path)
        self._frozen = None if at is None else self._catalog.snapshot(at)

    def __repr__(self) -> str:
        frozen = f" at version {self._frozen.version}" if self._frozen else ""
        return f"<Lake {self.path!r}{frozen}>"

    def _repr_html_(self) -> str:
        from spikelake.display import lake_html

        return lake_html(self)

    @property
    def path(self) -> str:
        return str(self._catalog.storage)

    @property
    def version(self) -> int:
        """The number of the last commit that this view sees."""
        return self._snapshot().version

    # Results

    def sql(self, query: str) -> pd.DataFrame:
        """Run a DuckDB query."""
        return self.database().frame(query)

    def connect(self) -> duckdb.DuckDBPyConnection:
        """Return a DuckDB connection with every table as it is now."""
        return self.database().with_all_views()

    def database(self) -> Database:
        """Return the lake as it is now, to query again and again."""
        snapshot = self._snapshot()

        def document(name: str) -> Mapping[str, Column]:
            from spikelake.flows.contents import column_meanings

            return column_meanings(snapshot, name)

        return Database(self._catalog.storage, snapshot, document)

    def session(self, session_id: str) -> Session:
        """Load a session's spikes, units and trials."""
        from spikelake.catalog.sessions import read_session

        return read_session(self._catalog.storage, self._snapshot().session(session_id))

    def array(
        self,
        name: str,
        session_id: str | None = None,
        *,
        where: str | None = None,
        stimulus: str | None = None,
        model: str | None = None,
    ) -> xr.DataArray:
        """Open an array lazily: a feature, or a result of the fitted `model`.

        Without a `session_id`, a feature spans the units that meet `where`, in order of their
        ids and as they are at this version. Name the `stimulus` if there are several.
        """
        from spikelake.featurestore.retrieval import open_across, open_array, open_model_array

        storage, snapshot = self._catalog.storage, self._snapshot()
        if model is not None:
            return open_model_array(storage, snapshot, model, name, session_id)
        if session_id is None:
            return open_across(storage, snapshot, name, where, stimulus)
        if where is not None:
            raise InputError("Give a session_id or where, not both.")
        return open_array(storage, snapshot, name, session_id, stimulus)

    def features(
        self,
        names: str | Sequence[str] = (),
        *,
        where: str | None = None,
        labels: str | None = None,
    ) -> pd.DataFrame:
        """Return feature tables, or columns of them, with a row for each unit, indexed by id.

        `labels` names a scheme whose known labels become the column `label`.
        """
        from spikelake.featurestore.retrieval import feature_frame

        return feature_frame(self._catalog.storage, self._snapshot(), _flat([names]), where, labels)

    def tables(self, name: str | None = None) -> pd.DataFrame:
        """List the tables, views and arrays; or the columns of one, with units and meanings."""
        import pandas as pd

        from spikelake.flows.contents import columns, contents

        return (
            pd.DataFrame(contents(self.database()))
            if name is None
            else columns(self.database(), name)
        )

    def status(self) -> pd.DataFrame:
        """List the data sets, labels, features and models, and say which are stale."""
        import pandas as pd

        from spikelake.flows.status import Status, status

        return pd.DataFrame(status(self.database()), columns=list(Status._fields))

    def serve(
        self,
        *,
        port: int = 8000,
        host: str = "127.0.0.1",
        token: str | None = None,
        allow_host: str | Sequence[str] = (),
        max_seconds: float | None = None,
        max_rows: int | None = None,
        max_memory: int | None = None,
    ) -> None:
        """Print the explorer's address, and serve it until Ctrl-C. `max_memory` is in megabytes."""
        from spikelake.web.server import Limits, Server

        given: dict = {"seconds": max_seconds, "rows": max_rows, "memory_mb": max_memory}
        limits = Limits(**{name: limit for name, limit in given.items() if limit is not None})
        server = Server(
            self, host=host, port=port, token=token, allow_hosts=_flat([allow_host]), limits=limits
        )
        print(f"Serving {self.path} at {server.url}{'/?token=YOUR_TOKEN' if token else ''}")
        print("Press Ctrl-C to stop.", flush=True)
        server.run()

    def report(self, model: str | None = None, *, output: PathLike = "report.html") -> Report:
        """Write one HTML file on a fitted model, or on the whole lake."""
        from spikelake.web.report import write_report

        return write_report(self, model, output)

    def export(
        self,
        output: PathLike,
        *,
        sql: str | None = None,
        session: str | None = None,
        model: str | None = None,
        overwrite: bool = False,
    ) -> Report:
        """Write a query, a `.duckdb` file of all tables, a session's `.nwb`, or labels for Phy."""
        from spikelake.sources.exports.export import export

        database = self.database()
        lake = (database.storage, database.snapshot, database)
        return export(
            *lake, Path(output), sql=sql, session=session, model=model, overwrite=overwrite
        )

    # Data

    def demo(self, folder: PathLike = "spikelake-demo") -> Report:
        """Simulate a few recordings in a folder, take them to cell types, and write a report there."""
        from spikelake.flows.demo import prepare_demo

        report = self.run(prepare_demo(self._writable(), Path(folder)))
        report.include(self.report(output=Path(folder) / "report.html"))
        return report

    def ingest(
        self, *paths: PathLike | Iterable[PathLike], scheduler: str | None = None, **options: Any
    ) -> Report:
        """Add or update the recordings in files, folders and patterns.

        The options are those of `spikelake ingest`, such as `dataset` and `sample_rate`.
        """
        from spikelake.sources.ingest import ingest
        from spikelake.sources.options import IngestOptions
        from spikelake.steps.step import parse

        if not (flat := _flat(paths)):
            raise InputError("Name the files or folders to ingest.")
        given = {name: value for name, value in options.items() if value is not None}
        with on_cluster(scheduler):
            return ingest(self._writable(), flat, parse(IngestOptions, given, "ingest")).checked()

    def pull(
        self,
        source: str,
        *,
        origin: str | None = None,
        where: str | None = None,
        dry_run: bool = False,
        **settings: Any,
    ) -> Report:
        """Fetch what is new or changed in a public archive, as a Prefect flow.

        `origin` is the command's `--from`. Here `where` is over the archive's own sessions.
        """
        from spikelake.flows.pull import pull

        return pull(self._writable(), source, origin, where, settings, dry_run=dry_run)

    @overload
    def add(self, session: Session, *, dataset: str = ..., replace: str | None = ...) -> str: ...
    @overload
    def add(self, session: list[Session], *, dataset: str = ...) -> list[str]: ...
    def add(
        self, session: Session | list[Session], *, dataset: str = "", replace: str | None = None
    ) -> str | list[str]:
        """Add a session made from arrays and return its id; or a list of them, in fewer commits."""
        from spikelake.sources.publishing import DEFAULT_DATASET, add_sessions

        sessions = session if isinstance(session, list) else [session]
        ids = add_sessions(self._writable(), sessions, dataset or DEFAULT_DATASET, replace)
        return ids if isinstance(session, list) else ids[0]

    def label(
        self,
        scheme: str,
        file: PathLike | pd.DataFrame | None = None,
        *,
        sql: str | None = None,
        replace: bool = False,
    ) -> Report:
        """Give known labels, from a table or a query with `unit_id` and `label`.

        They correct earlier labels of the same units. `replace` withdraws all the earlier
        ones, except those that came with a recording.
        """
        from spikelake.sources.labels import label

        return label(self._writable(), scheme, file, sql=sql, replace=replace).checked()

    def compute(
        self,
        *features: str | Iterable[str],
        name: str | None = None,
        where: str | None = None,
        module: PathLike | Iterable[PathLike] = (),
        scheduler: str | None = None,
        **settings: Any,
    ) -> Report:
        """Compute the stale features, by default all. Other keywords are their parameters.

        `module` names Python files that define features of your own.
        """
        from spikelake.featurestore.compute import compute
        from spikelake.featurestore.user_features import load_modules

        load_modules(_flat([module]))
        with on_cluster(scheduler):
            report = compute(
                self._writable(), _flat(features), name=name, where=where, settings=settings
            )
        return report.checked()

    def run(
        self, file: PathLike = PIPELINE_FILE, *, dry_run: bool = False, scheduler: str | None = None
    ) -> Report:
        """Bring what a pipeline file declares up to date, or with `dry_run` say what that would do."""
        from spikelake.flows.run import preview, run

        if dry_run:
            return preview(self._writable(), Path(file))
        with on_cluster(scheduler):
            return run(self._writable(), Path(file))

    def schedule(self, file: PathLike = PIPELINE_FILE, *, scheduler: str | None = None) -> None:
        """Run a pipeline file on its schedule, as a Prefect deployment, until interrupted."""
        from spikelake.flows.schedule import schedule

        schedule(self._writable(), Path(file), scheduler)

    # Models

    def fit(
        self,
        model: str,
        *,
        name: str | None = None,
        labels: str | None = None,
        where: str | None = None,
        figures: PathLike | None = None,
        scheduler: str | None = None,
        **settings: Any,
    ) -> Report:
        """Fit a model and keep it with its results. Other keywords are its parameters.

        `figures` names a folder to draw the results in.
        """
        from spikelake.models.jobs import fit_model, save_figures

        catalog = self._writable()
        with on_cluster(scheduler):
            report = fit_model(catalog, model, settings, name=name, labels=labels, where=where)
        if figures is not None:
            report.results.append(save_figures(catalog, name or model, Path(figures)))
        return report.checked()

    def predict(self, name: str, *, where: str | None = None) -> Report:
        """Add a fitted model's predictions for the units that lack them."""
        from spikelake.models.jobs import job_of

        catalog = self._writable()
        return job_of(catalog.snapshot(), name).predict(catalog, name, where=where).checked()

    def use(self, name: str, *, scope: str | None = None) -> Report:
        """Make a fitted model the one that fills `cell_types` for its scheme."""
        from spikelake.models.serving import use

        return use(self._writable(), name, scope=scope)

    def compare(
        self,
        output: PathLike,
        *models: str | Iterable[str],
        labels: str | None = None,
        where: str | None = None,
        against: PathLike | None = None,
        scheduler: str | None = None,
        **settings: Any,
    ) -> Report:
        """Score classifiers (by default all) on shared splits, and write tables and figures."""
        from spikelake.models.celltype.paper.comparison import compare

        with on_cluster(scheduler):
            return compare(
                self._writable(),
                Path(output),
                labels=labels,
                where=where,
                models=_flat(models),
                against=Path(against) if against else None,
                settings=settings,
            )

    def explain(self, name: str, output: PathLike, *, umap: bool = False) -> Report:
        """Write what a fitted lolcat attends to and relies on, as tables and figures."""
        from spikelake.models.celltype.paper.explanation import explain

        return explain(self._writable(), name, Path(output), umap=umap)

    def export_model(self, name: str, file: PathLike, *, overwrite: bool = False) -> Report:
        """Write a fitted classifier to a file, for another lake."""
        from spikelake.models.celltype.exchange import export_model

        return export_model(self._writable(), name, Path(file), overwrite=overwrite)

    def import_model(self, file: PathLike, *, name: str | None = None) -> Report:
        """Add a classifier that was fitted in another lake."""
        from spikelake.models.celltype.exchange import import_model

        return import_model(self._writable(), Path(file), name=name)

    # History and care

    def log(self, limit: int = 20) -> pd.DataFrame:
        """List the newest commits. The table `runs` has them all, with their parameters."""
        from spikelake.flows.lineage import log

        return log(self.database(), limit)

    def diff(self, before: int | str | None = None, after: int | str | None = None) -> pd.DataFrame:
        """List what differs between two versions or tags; by default, what the last commit did."""
        from spikelake.flows.changes import diff

        new = self._snapshot() if after is None else self._catalog.snapshot(after)
        old = self._catalog.snapshot(max(0, new.version - 1) if before is None else before)
        return diff(self._catalog.storage, old, new)

    def why(self, name: str, table: str | None = None) -> pd.DataFrame:
        """Trace a unit, session or model, or its rows in one table, back to the source files."""
        from spikelake.flows.lineage import why

        return why(self.database(), name, table)

    def tag(self, name: str, *, at: int | str | None = None, delete: bool = False) -> Report:
        """Name a version, by default the one that this view sees. `gc` keeps a tagged version."""
        from spikelake.catalog.history import tag

        version = self._version(at)
        return tag(self._catalog, name, at=version, delete=delete)

    def restore(self, version: int | str) -> Report:
        """Make the lake hold what it did at a version or tag, as a new commit."""
        from spikelake.catalog.history import restore

        return restore(self._writable(), version)

    def remove(self, *names: str | Iterable[str], where: str | None = None) -> Report:
        """Remove sessions, data sets, features, models or label schemes, and what needs them."""
        from spikelake.flows.care import remove

        return remove(self._writable(), _flat(names), where)

    def verify(self, *, at: int | str | None = None, repair: bool = False) -> Report:
        """Check every file against its hash. `repair` withdraws the damaged, to be made again."""
        from spikelake.flows.care import verify

        catalog = self._writable() if repair else self._catalog
        if repair and at is not None:
            raise InputError(
                "Only the newest version can be repaired. Copy older files from a backup."
            )
        version = self._version(at)
        return verify(catalog, version, repair=repair).checked()

    def compact(self) -> None:
        """Write a checkpoint now, as commits do by themselves from time to time."""
        self._writable().checkpoint(self._snapshot())

    def gc(self, *, keep_days: float = 30, apply: bool = False) -> Report:
        """Show which files no tag or recent version needs, and with `apply` delete them."""
        from spikelake.catalog.collection import collect

        return collect(self._writable(), keep_days=keep_days, apply=apply)

    def _snapshot(self) -> Snapshot:
        return self._frozen or self._catalog.snapshot()

    def _version(self, at: int | str | None) -> int | str | None:
        return self._frozen.version if self._frozen and at is None else at

    def _writable(self) -> Catalog:
        if self._frozen:
            raise InputError(f"{self!r} is frozen. Open the lake without `at` to change it.")
        return self._catalog


def _flat(items: Iterable[Any]) -> list[Any]:
    """Take names or paths one by one, or in lists."""
    return [
        own for item in items for own in ([item] if isinstance(item, str | os.PathLike) else item)
    ]
