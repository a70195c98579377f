"""Tables of population dynamics."""

from spikelake.catalog.schema.definition import Table

TABLES = {
    "pca_sessions": Table(
        "a session's population under a fitted model",
        """
        model                VARCHAR  The fitted model
        session_id           VARCHAR  The session
        method               VARCHAR  pca, nmf or ica
        n_units              BIGINT   Its units in the population
        n_bins               BIGINT   The bins in which all of them were observed
        duration             DOUBLE   The time in those bins [s]
        n_components         BIGINT   The modes that were kept
        explained            DOUBLE   The share of variance that those modes reconstruct
        participation_ratio  DOUBLE   Dimensionality: (sum of variances)² / sum of their squares
        dimensions_80        BIGINT   The fewest principal components with over 80% of the variance
        dimensions_95        BIGINT   The same, for 95%
        tensor_explained     DOUBLE   The share of the trial tensor's squared norm in its components
        skipped_reason       VARCHAR  Why it has no modes
        """,
    ),
    "pca_variance": Table(
        "a principal component of a session, kept or not",
        """
        model       VARCHAR  The fitted model
        session_id  VARCHAR  The session
        component   BIGINT   Its rank by variance, from 0
        variance    DOUBLE   Its variance, in (spikes a bin)² unless the units were z-scored
        explained   DOUBLE   Its share of the total variance
        cumulative  DOUBLE   The share of it and all before it
        """,
    ),
    "pca_loadings": Table(
        "a unit's part in a mode",
        """
        model       VARCHAR  The fitted model
        session_id  VARCHAR  The session
        unit_id     VARCHAR  The unit
        component   BIGINT   The mode, from 0
        loading     DOUBLE   Its weight; a mode's squared weights sum to 1
        """,
    ),
    "pca_units": Table(
        "a unit that was chosen for a population",
        """
        model            VARCHAR  The fitted model
        unit_id          VARCHAR  The unit
        mean             DOUBLE   The mean of its smoothed activity [spikes a bin]
        sd               DOUBLE   The SD of its smoothed activity [spikes a bin]
        explained        DOUBLE   The share of its variance that the kept modes reconstruct
        excluded_reason  VARCHAR  Why it was left out
        """,
    ),
}
