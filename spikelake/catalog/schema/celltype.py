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
        metric    VARCHAR  balanced_accuracy, macro_f1, accuracy, recall and others
        label     VARCHAR  The class, for recall
        stimulus  VARCHAR  The stimulus that was tested, for stimulus_balanced_accuracy
        value     DOUBLE   The score, over the classes in the split's test units
        """,
    ),
    "model_cards": Table(
        "a figure on a classifier's card, from all its held-out predictions",
        """
        model    VARCHAR  The fitted model
        metric   VARCHAR  Such as balanced_accuracy, recall, calibration_error or subject_alone
        label    VARCHAR  The class, for recall
        value    DOUBLE   The figure
        low      DOUBLE   The start of its 95% interval, from resampling three or more held-out groups
        high     DOUBLE   The end of that interval
        meaning  VARCHAR  What the figure is, in words
        """,
    ),
    "model_counts": Table(
        "a class in one animal, among a classifier's labelled units",
        """
        model       VARCHAR  The fitted model
        label       VARCHAR  The class
        dataset     VARCHAR  The data set
        subject_id  VARCHAR  The animal, if known
        n_units     BIGINT   Its labelled units of this class
        """,
    ),
    "model_confusion": Table(
        "a known and a predicted class",
        """
        model      VARCHAR  The fitted model
        known      VARCHAR  The known class
        predicted  VARCHAR  The most probable class when held out
        n_units    BIGINT   Test predictions of this pair, over all splits
        share      DOUBLE   Their share of the known class
        """,
    ),
    "model_calibration": Table(
        "a tenth of the range of probability that has held-out predictions",
        """
        model        VARCHAR  The fitted model
        probability  DOUBLE   The mean probability of the chosen label
        accuracy     DOUBLE   The share of those labels that were right
        n_units      BIGINT   Test predictions in this range, over all splits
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
        held_out_cutoff         DOUBLE                The least probability of a plausible label there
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
        label          VARCHAR               The most probable class; unknown if novelty is over 1
        probability    DOUBLE                That class's probability; NULL if unknown
        probabilities  MAP(VARCHAR, DOUBLE)  The probability of every class
        held_out       BOOLEAN               Whether it is labelled, and was left out to predict it
        in_training    BOOLEAN               Whether the fit had its label. Unless held_out, it then flatters the model
        label_set      VARCHAR[]             celltype: plausible labels at its coverage, best first
        novelty        DOUBLE                celltype: distance from the training units; 1 is the limit
        """,
    ),
    "unit_embeddings": Table(
        "a unit as a fitted lolcat or celltype sees it",
        """
        model      VARCHAR   The fitted model
        unit_id    VARCHAR   The unit
        embedding  DOUBLE[]  A vector; within one model, similar units are near by list_distance
        """,
    ),
    "attended_snippets": Table(
        "one of the three snippets of a unit that a head of a fitted lolcat weighs most",
        """
        model       VARCHAR  The fitted model
        unit_id     VARCHAR  The unit
        head        BIGINT   The attention head, from 0
        start_time  DOUBLE   The start of the snippet [s]
        stop_time   DOUBLE   Its end [s]
        attention   DOUBLE   Its weight; those of all a unit's snippets sum to 1 in each head
        spread      DOUBLE   exp(entropy) of those weights over their number: 1 is global, near 0 local
        """,
    ),
}
