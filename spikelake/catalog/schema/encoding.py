"""Tables of encoding models."""

from spikelake.catalog.schema.definition import Table

TABLES = {
    "encoding_models": Table(
        "a fitted encoding model",
        """
        model       VARCHAR  Its name
        kind        VARCHAR  sta, ln, glm or nim
        units       VARCHAR  The condition that chose its units
        parameters  JSON     Its parameters, with the defaults
        """,
    ),
    "encoding_scores": Table(
        "a unit under a fitted encoding model",
        """
        model                  VARCHAR  The fitted model
        unit_id                VARCHAR  The unit
        bits_per_spike         DOUBLE   Gain over a constant rate, on held-out time [bit/spike]
        reason                 VARCHAR  Why there is no score
        kind                   VARCHAR  sta, ln, glm or nim
        stimulus               VARCHAR  The series, trials or event that it was fitted to
        bin_size               DOUBLE   The width of its bins [s]
        n_spikes               BIGINT   Its spikes in the time that was fitted or held out
        duration               DOUBLE   That time, without repeats and missing bins [s]
        converged              BOOLEAN  Whether the search reached its tolerance
        n_iter                 BIGINT   The iterations of the last search
        ridge                  DOUBLE   The penalty on squared weights, given or chosen
        smoothness             DOUBLE   The penalty on squared second differences, given or chosen
        latency                DOUBLE   The lag at which the filter, or the average, peaks [s]
        suppression_delay      DOUBLE   How much later suppression is than excitation; nim [s]
        p_value                DOUBLE   How often shuffled spikes give as strong an average; sta
        separability           DOUBLE   The average's energy in one map times one course; sta
        ks_distance            DOUBLE   How far rescaled held-out intervals are from exponential
        ks_p_value             DOUBLE   The chance of that distance if the model were true
        capped_fraction        DOUBLE   The share of simulated bins that were held at max_rate
        n_repeats              BIGINT   The repeats in which it was observed
        repeat_bits_per_spike  DOUBLE   Gain over a constant rate, on the repeats [bit/spike]
        psth_r2                DOUBLE   The PSTH's variance that simulation explains, at bin_size
        time_scale             DOUBLE   The SD of its firing events over repeats [s]
        model_time_scale       DOUBLE   The same for simulated repeats [s]
        """,
    ),
}
