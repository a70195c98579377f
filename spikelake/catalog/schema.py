"""The tables that every lake has, even while they are empty, and what a row of each is."""

import re
from typing import NamedTuple

from spikelake.errors import InputError


class Table(NamedTuple):
    row: str
    columns: dict[str, str]


def _table(row: str, columns: str) -> Table:
    pairs = (line.split(maxsplit=1) for line in columns.split(";"))
    return Table(row, {name: kind.strip() for name, kind in pairs})


PROBABILITIES = "MAP(VARCHAR, DOUBLE)"

TABLES = {
    "sessions": _table(
        "a recording",
        """session_id VARCHAR; dataset VARCHAR; subject_id VARCHAR; modality VARCHAR;
        source_uri VARCHAR; session_start_time VARCHAR; frame_rate DOUBLE; n_units BIGINT;
        n_trials BIGINT; content_hash VARCHAR; notes VARCHAR[]; session_extra JSON""",
    ),
    "units": _table(
        "a neuron",
        """unit_id VARCHAR; session_id VARCHAR; source_unit_id VARCHAR; probe VARCHAR;
        population VARCHAR; cell_id VARCHAR; area VARCHAR; layer VARCHAR; quality VARCHAR;
        n_spikes BIGINT; observed_time DOUBLE; spike_hash VARCHAR; extra JSON""",
    ),
    "trials": _table(
        "a trial or stimulus presentation",
        """session_id VARCHAR; trial_id BIGINT; stimulus_name VARCHAR; start_time DOUBLE;
        stop_time DOUBLE; extra JSON""",
    ),
    "label_records": _table(
        "a label as it was given, current or not",
        """unit_id VARCHAR; scheme VARCHAR; label VARCHAR; evidence VARCHAR; origin VARCHAR;
        spike_hash VARCHAR; precedence BIGINT""",
    ),
    "models": _table(
        "a fitted model",
        """model VARCHAR; kind VARCHAR; scheme VARCHAR; classes VARCHAR[]; n_units BIGINT;
        split_by VARCHAR; balanced_accuracy DOUBLE; chance DOUBLE; unscored_reason VARCHAR;
        scope VARCHAR; lake_version BIGINT; parameters JSON""",
    ),
    "model_scores": _table(
        "a score on one split",
        """model VARCHAR; split_by VARCHAR; split BIGINT; metric VARCHAR; label VARCHAR;
        value DOUBLE""",
    ),
    "model_units": _table(
        "a unit that a model was trained or tested on",
        f"""model VARCHAR; unit_id VARCHAR; spike_hash VARCHAR; label VARCHAR; fold BIGINT;
        held_out_probabilities {PROBABILITIES}""",
    ),
    "model_weights": _table(
        "an array of a fitted model",
        """model VARCHAR; member BIGINT; name VARCHAR; dtype VARCHAR; shape BIGINT[];
        weights DOUBLE[]""",
    ),
    "predictions": _table(
        "a unit under a fitted model",
        f"""model VARCHAR; unit_id VARCHAR; scheme VARCHAR; label VARCHAR; probability DOUBLE;
        probabilities {PROBABILITIES}; held_out BOOLEAN""",
    ),
}

VIEWS = {
    "labels": "a unit's known label in a scheme",
    "labels_set_aside": "a label whose unit's spikes have changed",
    "cell_types": "a unit's known label in a scheme, else its predicted one",
    "serving_models": "the model that fills cell_types for a scheme",
    "skipped_features": "a feature that does not apply to a session",
    "runs": "a commit",
    "files": "a Parquet file or Zarr group of this version",
}


def check_name(name: str) -> str:
    """Return a name for a new table or array, if it is safe in SQL and in paths."""
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,62}", name):
        raise InputError(
            f"{name!r} cannot name a table. Start with a letter, and use up to 63 lower-case "
            "letters, digits and underscores."
        )
    if name in TABLES or name in VIEWS:
        raise InputError(f"{name!r} is one of the lake's own tables. Choose another name.")
    return name
