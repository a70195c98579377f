"""Figures of a classifier's results."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from sklearn.metrics import ConfusionMatrixDisplay

MOST_NUMBERED_CLASSES = 8


def confusion_matrix(known: Sequence[str], predicted: Sequence[str], *, ax: Axes) -> None:
    """Show the share of each known class that is given each label."""
    few = len({*known, *predicted}) <= MOST_NUMBERED_CLASSES
    ConfusionMatrixDisplay.from_predictions(
        known,
        predicted,
        normalize="true",
        include_values=few,
        xticks_rotation="horizontal" if few else "vertical",
        cmap="Blues",
        im_kw={"vmin": 0, "vmax": 1},
        ax=ax,
    )
    ax.set(xlabel="Predicted when held out", ylabel="Known")
