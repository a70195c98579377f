"""The Lake object. Each command of the command line is one of its methods.

Methods import what they need when they are called, so that a quick query stays quick.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from spikelake.catalog.sql import Database
from spikelake.errors import InputError, NotFoundError
from spikelake.keeper import PIPELINE_FILE, Keeper, PathLike
from spikelake.steps.execution import on_cluster

if TYPE_CHECKING:
    from collections.abc import Sequence

    import duckdb
    import pandas as pd
    import xarray as xr

    from spikelake.report import Report
    from spikelake.session import Session


def open(path: PathLike | None = None, *, at: int | str | None = None) -> Lake:
    """Open a lake, which the first write creates.

    Parameters
    ----------
    path
        By default `SPIKELAKE_LAKE`, else the lake named in `./spikelake.toml`, else `./lake`.
    at
        A version or tag, for a frozen view that cannot be written to.
    """
    return Lake(path or default_location(), at=at)


def default_location(*pipelines: PathLike) -> PathLike:
    """Return the lake that the environment names, else a pipeline file, else `./lake`."""
    if named := os.environ.get("SPIKELAKE_LAKE"):
        return named
    for path in map(Path, (*pipelines, PIPELINE_FILE)):
        if path.is_file():
            from spikelake.flows.document import lake_of

            if lake := lake_of(path):
                return lake
    return "lake"


class Lake(Keeper):
    """One lake. Every read sees the last whole commit, whatever others are writing.

    Methods that write return a `Report`. If some inputs fail, the others are published and an
    `IncompleteError` lists the failures. `where` is a SQL condition over `units` joined to
    `sessions`. `scheduler` is a Dask cluster, or its address, whose workers can reach the lake.
    """

    def sql(self, query: str) -> pd.DataFrame:
        """Run a DuckDB query."""
        return self.database().frame(query)

    def connect(self) -> duckdb.DuckDBPyConnection:
        """Return a DuckDB connection with every table as it is now."""
        return self.database().with_all_views()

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

        names = [names] if isinstance(names, str) else names
        return feature_frame(self._catalog.storage, self._snapshot(), names, where, labels)

    def tables(self, name: str | None = None) -> pd.DataFrame:
        """List the tables, views and arrays; or the columns of one, with units and meanings."""
        import pandas as pd

        from spikelake.flows.contents import contents

        if name is not None:
            if name not in (database := self.database()).names:
                raise NotFoundError("table", name, database.names)
            described = database.frame(f'DESCRIBE "{name}"')
            return described[["column_name", "column_type", "unit", "meaning"]].fillna("")
        snapshot = self._snapshot()
        return pd.DataFrame(contents(Database(self._catalog.storage, snapshot), snapshot))

    def status(self) -> pd.DataFrame:
        """List the data sets, labels, features and models, and say which are stale."""
        import pandas as pd

        from spikelake.flows.status import status

        snapshot = self._snapshot()
        return pd.DataFrame(status(Database(self._catalog.storage, snapshot), snapshot))

    def ingest(
        self, *paths: PathLike | list[PathLike], scheduler: str | None = None, **options: Any
    ) -> Report:
        """Add or update the recordings in files, folders and patterns.

        The options are those of `spikelake ingest`, such as `dataset` and `sample_rate`.
        """
        from spikelake.sources.ingest import ingest
        from spikelake.sources.options import IngestOptions
        from spikelake.steps.step import parse

        flat = [path for item in paths for path in (item if isinstance(item, list) else [item])]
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

        catalog = self._writable()
        return pull(catalog, source, origin=origin, where=where, dry_run=dry_run, settings=settings)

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
        *features: str,
        name: str | None = None,
        where: str | None = None,
        scheduler: str | None = None,
        **settings: Any,
    ) -> Report:
        """Compute the stale features, by default all. Other keywords are their parameters."""
        from spikelake.featurestore.compute import compute

        with on_cluster(scheduler):
            report = compute(self._writable(), features, name=name, where=where, settings=settings)
        return report.checked()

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
        *models: str,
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
                models=models,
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

        snapshot = self._snapshot()
        lake = (self._catalog.storage, snapshot, self._database(snapshot))
        return export(
            *lake, Path(output), sql=sql, session=session, model=model, overwrite=overwrite
        )

    def run(self, file: PathLike = PIPELINE_FILE, *, scheduler: str | None = None) -> Report:
        """Bring what a pipeline file declares up to date, as a Prefect flow."""
        from spikelake.flows.pipeline import read_pipeline

        catalog, pipeline = self._writable(), read_pipeline(Path(file))
        from spikelake.flows.run import run

        with on_cluster(scheduler):
            return run(catalog, pipeline, Path(file).name)

    def report(self, model: str | None = None, *, output: PathLike = "report.html") -> Report:
        """Write one HTML file on a fitted model, or on the whole lake."""
        from spikelake.web.report import write_report

        return write_report(self, model, output)

    def serve(self, **options: Any) -> None:
        """Serve the explorer until Ctrl-C. The options are those of `web.server.Server`."""
        from spikelake.web.server import Server

        Server(self, **options).run()

    def _repr_html_(self) -> str:
        from spikelake.display import lake_html

        return lake_html(self)
