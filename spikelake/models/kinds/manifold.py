"""Encoding manifolds."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from spikelake.catalog.log import Catalog
from spikelake.catalog.snapshot import Output, Slot
from spikelake.catalog.sql import Database
from spikelake.catalog.views import literal
from spikelake.errors import InputError, SpikelakeError, counted
from spikelake.models.inputs import current_features, refuse_labels
from spikelake.models.jobs import Job
from spikelake.models.manifold import properties, stored
from spikelake.models.manifold.parameters import ManifoldParameters
from spikelake.report import Report
from spikelake.steps.step import Step

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class ManifoldJob(Job):
    family: ClassVar[str] = "manifold"

    def step(self, model: str, settings: Mapping[str, Any]) -> Step:
        plain = {n: os.fspath(v) if isinstance(v, os.PathLike) else v for n, v in settings.items()}
        return super().step(model, plain)

    def fit(
        self, catalog: Catalog, step: Step, *, name: str, labels: str | None, where: str | None
    ) -> Report:
        """Fit the manifolds unless the same are there, and bring their statistics up to date."""
        from spikelake.models.manifold.fit import fit_manifolds
        from spikelake.models.manifold.spectra import image_files
        from spikelake.models.manifold.statistics import update_statistics

        refuse_labels(step.name, labels)
        p, snapshot, report = ManifoldParameters(**step.parameters), catalog.snapshot(), Report()
        units = stored.chosen_units(Database(catalog.storage, snapshot), where, p.by)
        # Mistakes that only the statistics would meet are found before the long work.
        if p.scenes is not None:
            image_files(Path(p.scenes))
        if p.columns or p.groups:
            current_features(
                catalog, snapshot, properties.feature_steps(p), units["session_id"], report
            )
            properties.read_properties(Database(catalog.storage, catalog.snapshot()), "", p)

        key, lineage = stored.fit_key(snapshot, step, units), {**step.lineage, "where": where}
        if stored.is_current(snapshot, name, key):
            report.results.append(f"{name}: fit up to date")
        else:
            unfitted = Output(Slot("fit", name), key, info=lineage)
            report.include(fit_manifolds(catalog, snapshot, unfitted, units))
        fitted = catalog.snapshot().fit(name)
        report.include(
            update_statistics(catalog, replace(fitted, key=key, info={**fitted.info, **lineage}))
        )
        return report

    def predict(self, catalog: Catalog, name: str, *, where: str | None) -> Report:
        from spikelake.models.manifold.predict import place_units

        snapshot = catalog.snapshot()
        fitted = snapshot.fit(name)
        versions = fitted.info["step_version"], fitted.info["feature_versions"]
        if versions != (self.version, stored.feature_versions()):
            raise InputError(f"{name} was fitted by a release with other features. Fit it again.")
        return place_units(catalog, snapshot, fitted, where)

    def describe(self, database: Database, fit: Output) -> tuple[bool, str]:
        snapshot, name = database.snapshot, fit.slot.name
        [(n_units,)] = database.rows(
            f"SELECT count(DISTINCT unit_id) FROM manifold_coordinates WHERE model = {literal(name)}"
        )
        detail = (
            f"{counted(n_units, 'unit')} on {counted(fit.tables['manifolds']['rows'], 'manifold')}"
        )
        try:
            current = self.step(fit.info["step"], fit.info["parameters"])
            p = ManifoldParameters(**current.parameters)
            units = stored.chosen_units(database, fit.info["where"], p.by)
            if stored.is_current(snapshot, name, stored.fit_key(snapshot, current, units)):
                key = properties.read_properties(database, name, p).key(p)
                if not snapshot.holds(Slot(stored.TESTS, name), key):
                    return True, f"{detail}; fit it again to update its statistics alone"
                if p.by and stored.stale_placements(
                    snapshot, fit, _placed(database, name, p.by, units)
                ):
                    return True, f"{detail}; the {p.by} of placed units has changed: predict again"
                return False, detail
        except SpikelakeError as error:  # Its SQL reads units or a table that have since gone.
            return True, f"{detail}; {error}"
        return True, f"{detail}; its sessions or code have changed: fit it again"

    def figures(self, database: Database, name: str) -> Iterator[tuple[str, "Figure"]]:
        from spikelake.models.manifold.figures import draw

        return draw(database, name)


def _placed(database: Database, name: str, by: str, fitted: "pd.DataFrame") -> "pd.DataFrame":
    """Return the units that `predict` placed or excluded, as `chosen_units` gives them."""
    listed = database.frame(f"""
        SELECT unit_id FROM (FROM manifold_coordinates UNION ALL BY NAME FROM manifold_excluded)
        WHERE model = {literal(name)}""")
    units = stored.chosen_units(database, "true", by)
    return units[units["unit_id"].isin({*listed["unit_id"]} - {*fitted["unit_id"]})]


JOB = ManifoldJob(version=2, parameters=ManifoldParameters)
