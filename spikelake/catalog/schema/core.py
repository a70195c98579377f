"""Tables of recordings and labels, and the views that every lake has."""

from spikelake.catalog.schema.definition import Table

LABEL = """
    unit_id   VARCHAR  The unit
    scheme    VARCHAR  The vocabulary, such as cell_class
    label     VARCHAR  The class
    evidence  VARCHAR  How it is known, such as optotag"""
GIVEN_LABEL = f"""{LABEL}
    origin    VARCHAR  The file or query that gave it, or `source` for the recording itself
    author    VARCHAR  Who gave it"""

TABLES = {
    "sessions": Table(
        "a recording",
        """
        session_id          VARCHAR    `dataset/name`
        dataset             VARCHAR    The data set
        subject_id          VARCHAR    The animal
        modality            VARCHAR    ecephys, calcium or simulation
        source_uri          VARCHAR    Where it was last read from
        session_start_time  VARCHAR    When it began, as the source says
        frame_rate          DOUBLE     The imaging rate, for events that lie on frames [Hz]
        bin_size            DOUBLE     The width of the bins, if only counts were known [s]
        n_units             BIGINT     Its units
        n_trials            BIGINT     Its trials
        content_hash        VARCHAR    The hash of all that features read
        notes               VARCHAR[]  What was repaired or assumed
        session_extra       JSON       The source's other descriptions
        """,
    ),
    "units": Table(
        "a neuron",
        """
        unit_id         VARCHAR  `session_id/source id`, with the probe where ids repeat
        session_id      VARCHAR  Its session
        source_unit_id  VARCHAR  Its id in the source
        probe           VARCHAR  Its probe or electrode group
        population      VARCHAR  Its population in a simulation
        cell_id         VARCHAR  Shared by recordings of one neuron in a data set
        area            VARCHAR  Brain area
        layer           VARCHAR  Cortical layer
        quality         VARCHAR  The curator's word, else the sorter's
        n_spikes        BIGINT   Stored spikes, observed or not
        observed_time   DOUBLE   The time that features use [s]
        unit_index      BIGINT   Its position in its session's arrays, from 0
        spike_hash      VARCHAR  The hash of its spike times
        extra           JSON     The source's other columns
        """,
    ),
    "trials": Table(
        "a trial or stimulus presentation",
        """
        session_id     VARCHAR  Its session
        trial_id       BIGINT   Its rank by start time in the session, from 0
        stimulus_name  VARCHAR  The stimulus, else the name of the source's table
        start_time     DOUBLE   Its start [s]
        stop_time      DOUBLE   Its end, if known [s]
        extra          JSON     Conditions and the source's other columns
        """,
    ),
    "series": Table(
        "a stimulus or behaviour signal of a session",
        """
        session_id  VARCHAR   Its session
        name        VARCHAR   Its name in `Session.series`
        shape       BIGINT[]  Samples, and then any other axes
        start_time  DOUBLE    Its first sample [s]
        stop_time   DOUBLE    The end of its last sample [s]
        unit        VARCHAR   The physical unit of its values
        """,
    ),
    "run_summaries": Table(
        "a scheduled run that changed something or failed in a new way",
        """
        pipeline      VARCHAR    The pipeline file's name
        from_version  BIGINT     The version before the run; `diff` takes both
        to_version    BIGINT     The version after it
        summary       VARCHAR    What changed, in Markdown
        failures      VARCHAR[]  The inputs that could not be used
        """,
    ),
    "label_records": Table(
        "a label as it was given, current or not",
        f"""{GIVEN_LABEL}
        spike_hash  VARCHAR  The hash of the spikes that it was given to
        precedence  BIGINT   The highest wins: the source, then a pipeline, then each command
        """,
    ),
}

VIEWS = {
    "labels": Table("a unit's known label in a scheme", GIVEN_LABEL),
    "labels_set_aside": Table("a label whose unit's spikes have changed", GIVEN_LABEL),
    "cell_types": Table(
        "a unit's known label in a scheme, else its predicted one",
        f"""{LABEL}
        model        VARCHAR  The model that predicted it; NULL for a known label
        probability  DOUBLE   That model's probability for it
        balanced_accuracy  DOUBLE  That model's score on held-out units
        chance       DOUBLE   The score of guessing
        """,
    ),
    "serving_models": Table(
        "the model that fills cell_types for a scheme",
        """
        scheme  VARCHAR  The scheme
        model   VARCHAR  The fitted model
        scope   VARCHAR  The condition on the units that it may label
        """,
    ),
    "skipped_features": Table(
        "a feature that does not apply to a session",
        """
        feature     VARCHAR  The table or array
        session_id  VARCHAR  The session
        reason      VARCHAR  What it lacks
        """,
    ),
    "runs": Table(
        "a commit",
        """
        version       BIGINT     Its number, which `--at` takes
        created_at    TIMESTAMP  When, in UTC
        author        VARCHAR    The user
        step          VARCHAR    The command, feature or model
        parameters    JSON       Its parameters
        inputs        VARCHAR[]  The files, sessions or labels that it read
        code_version  VARCHAR    The release of spikelake
        """,
    ),
    "tags": Table(
        "a name for a version, which `gc` keeps",
        """
        tag      VARCHAR  The name, which `--at` takes
        version  BIGINT   The version
        """,
    ),
    "files": Table(
        "a Parquet file or Zarr group of this version",
        """
        name        VARCHAR  The table or array that it is part of
        session_id  VARCHAR  Its session, if it has just one
        stimulus    VARCHAR  Its stimulus, for a trial feature
        path        VARCHAR  Where another program finds it
        """,
    ),
}
