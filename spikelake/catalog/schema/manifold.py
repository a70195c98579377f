"""Tables of encoding manifolds."""

from spikelake.catalog.schema.definition import Table

MODEL = """
    model     VARCHAR  The fitted model"""
MANIFOLD = f"""{MODEL}
    manifold  VARCHAR  `all`, or the value of `by` whose units it holds"""

TABLES = {
    "manifolds": Table(
        "a manifold of a fitted model",
        f"""{MANIFOLD}
        n_units       BIGINT    The units that were mapped
        n_dimensions  BIGINT    The principal components of the neural matrix that were kept
        n_edges       BIGINT    The edges of its graph
        n_pruned      BIGINT    The Gabriel edges that were cut
        eigenvalues   DOUBLE[]  Of dc0 to dc5
        lake_version  BIGINT    The version that it was fitted at
        """,
    ),
    "manifold_coordinates": Table(
        "a unit on a manifold",
        f"""{MANIFOLD}
        unit_id        VARCHAR   The unit
        dc0            DOUBLE    The first diffusion coordinate
        dc1            DOUBLE    The second
        dc2            DOUBLE    The third
        dc3            DOUBLE    The fourth
        dc4            DOUBLE    The fifth
        dc5            DOUBLE    The sixth
        placed         BOOLEAN   Whether `predict` placed it, after the fit
        mean_rate      DOUBLE    Its mean PSTH after onset, in the first tensor [Hz]
        neighbourhood  BIGINT    Its k-means group, whose PSTHs are drawn; NULL if placed
        encoding       DOUBLE[]  Its row of the neural matrix; NULL if placed
        """,
    ),
    "manifold_excluded": Table(
        "a chosen unit that is not on a manifold",
        f"""{MODEL}
        manifold  VARCHAR  The manifold that it is not on; NULL if it could be on none
        unit_id   VARCHAR  The unit
        reason    VARCHAR  Why
        """,
    ),
    "manifold_edges": Table(
        "two units that are neighbours in a manifold's graph, listed once",
        f"""{MANIFOLD}
        unit_id       VARCHAR  The unit whose id sorts first
        neighbour_id  VARCHAR  The other
        distance      DOUBLE   Between them, in the principal components of the neural matrix
        weight        DOUBLE   Their affinity, from 0 to 1
        """,
    ),
    "manifold_tensors": Table(
        "a tensor of a manifold",
        f"""{MANIFOLD}
        stimulus      VARCHAR   The stimulus whose responses it holds
        rank          BIGINT    Its components
        error         DOUBLE    The squared residual, as a share of the tensor's squared norm
        frequencies   DOUBLE[]  The values along its second mode; empty if it has just one
        n_directions  BIGINT    The values of the circular variable
        times         DOUBLE[]  The centres of its bins, from onset [s]
        """,
    ),
    "manifold_factors": Table(
        "a component of a tensor",
        f"""{MANIFOLD}
        stimulus          VARCHAR   The tensor
        component         BIGINT    Its rank by weight, from 0
        weight            DOUBLE    The product of its factors' norms
        frequency_factor  DOUBLE[]  Its strength at each frequency, at unit norm
        response_factor   DOUBLE[]  Its time course for one direction after another, at unit norm
        """,
    ),
    "manifold_ranks": Table(
        "a rank that was tried for a tensor",
        f"""{MANIFOLD}
        stimulus  VARCHAR  The tensor
        rank      BIGINT   The number of components
        score     DOUBLE   The neural factors' variance over their first axis's: the mean of the starts
        smoothed  DOUBLE   The score, smoothed across ranks
        error     DOUBLE   The lowest of the starts, as in manifold_tensors
        chosen    BOOLEAN  Whether it was kept
        """,
    ),
    "manifold_stability": Table(
        "a manifold made again from another random start",
        f"""{MANIFOLD}
        start                 BIGINT  Which of the other starts, from 0
        factor_congruence     DOUBLE  The mean cosine of its neural factors with the kept ones
        distance_correlation  DOUBLE  Pearson's r of all distances in the two diffusion maps
        neighbour_overlap     DOUBLE  The share of each unit's ten nearest (fewer under 50 units) in both
        """,
    ),
    "manifold_weights": Table(
        "an array that `predict` or a figure needs",
        f"""{MANIFOLD}
        name     VARCHAR   The array
        shape    BIGINT[]  Its shape
        weights  DOUBLE[]  Its values, flattened
        """,
    ),
    "manifold_density": Table(
        "a group's density around a unit",
        f"""{MANIFOLD}
        name     VARCHAR  The group
        unit_id  VARCHAR  The unit
        density  DOUBLE   The share of it and its neighbours that are in the group, of those known
        """,
    ),
    "manifold_smoothness": Table(
        "a column or group over a manifold",
        f"""{MANIFOLD}
        name               VARCHAR  The column or group
        n_units            BIGINT   The units that have a value
        smoothness         DOUBLE   Moran's I over the edges: 0 is unorganised, 1 is neighbours alike
        shuffled_mean      DOUBLE   Its mean when the values are shuffled among units
        shuffled_sd        DOUBLE   Its SD then
        p_value            DOUBLE   (1 + shuffles that reach it) / (1 + shuffles)
        p_within_sessions  DOUBLE   The same, when values are shuffled only within each session
        """,
    ),
    "manifold_u_shape": Table(
        "an area's scene preference by preferred spatial frequency",
        f"""{MODEL}
        area         VARCHAR   The area
        measure      VARCHAR   mean or max: which rates the log ratio compares
        n_units      BIGINT    The units with both rates above 0
        frequencies  DOUBLE[]  The spatial frequencies [cycles/degree]
        counts       BIGINT[]  The units that prefer each
        means        DOUBLE[]  Their mean ln(scene rate / grating rate)
        sems         DOUBLE[]  Its standard error
        u            DOUBLE    The outer two means less the inner ones; NULL if one is missing
        p_value      DOUBLE    The share of permutations of the scene rates that reach u
        p_ratios     DOUBLE    The same for permutations of the ratios, which overall rate cannot sway
        """,
    ),
    "manifold_layer_tests": Table(
        "a layer's scene preference in an area",
        f"""{MODEL}
        area         VARCHAR  The area
        layer        VARCHAR  The layer
        measure      VARCHAR  mean or max: which rates the log ratio compares
        n_units      BIGINT   The units with both rates above 0
        mean_ratio   DOUBLE   Their mean ln(scene rate / grating rate)
        cohens_d     DOUBLE   That mean over the sample SD
        t            DOUBLE   The one-sample t statistic against 0
        p_value      DOUBLE   Two-sided
        q_value      DOUBLE   After Benjamini-Hochberg across the model's tests
        significant  BOOLEAN  Whether q_value is under 0.05
        """,
    ),
    "manifold_spectra": Table(
        "the radial spectra of a model's scenes and of static gratings",
        f"""{MODEL}
        n_scenes     BIGINT    The images
        frequencies  DOUBLE[]  The rings' spatial frequencies [cycles/degree]
        scenes       DOUBLE[]  The scenes' mean Fourier magnitude, each image's peak being 1
        gratings     DOUBLE[]  The same for the 120 gratings
        pearson      DOUBLE    The correlation of the two
        cosine       DOUBLE    Their cosine similarity
        """,
    ),
}
