"""Tables of cell-type classifiers."""

from spikelake.catalog.schema.definition import Table

TABLES = {
    "models": Table(
        "a fitted classifier",
        """
        model              VARCHAR    Its name
        kind               VARCHAR    The classifier, such as lolcat
        scheme             VARCHAR    The labels that it learned
        classes            VARCHAR[]  The classes that it can give
        n_units            BIGINT     Its labelled units
        split_by           VARCHAR    What was held out: subject, session or unit
        balanced_accuracy  DOUBLE     Mean recall over all test predictions together
        chance             DOUBLE     The balanced accuracy of guessing
        unscored_reason    VARCHAR    Why nothing could be held out
        scope              VARCHAR    The units that it serves by default
        lake_version       BIGINT     The version that it trained on
        parameters         JSON       Its parameters, with the defaults
        """,
    ),
    "model_scores": Table(
        "a score on one split",
        """
        model     VARCHAR  The fitted model
        split_by  VARCHAR  What was held out: subject, session or unit
        split     BIGINT   The split, from 0
        metric    VARCHAR  balanced_accuracy, macro_f1, accuracy or recall
        label     VARCHAR  The class, for recall
        value     DOUBLE   The score, over the classes in the split's test units
        """,
    ),
    "model_units": Table(
        "a unit that a model was trained or tested on",
        """
        model                   VARCHAR               The fitted model
        unit_id                 VARCHAR               The unit
        spike_hash              VARCHAR               The hash of its spikes then
        label                   VARCHAR               Its known label then
        fold                    BIGINT                The first split that tested it
        held_out_probabilities  MAP(VARCHAR, DOUBLE)  Its mean over the splits that tested it
        """,
    ),
    "model_weights": Table(
        "an array of a fitted classifier",
        """
        model    VARCHAR   The fitted model
        member   BIGINT    The fold whose estimator this is
        name     VARCHAR   The array
        dtype    VARCHAR   Its NumPy type
        shape    BIGINT[]  Its shape
        weights  DOUBLE[]  Its values, flattened
        """,
    ),
    "predictions": Table(
        "a unit under a fitted model",
        """
        model          VARCHAR               The fitted model
        unit_id        VARCHAR               The unit
        scheme         VARCHAR               The model's scheme
        label          VARCHAR               The most probable class
        probability    DOUBLE                Its probability
        probabilities  MAP(VARCHAR, DOUBLE)  The probability of every class
        held_out       BOOLEAN               Whether it is labelled, and was left out to predict it
        """,
    ),
}
