"""Cell-type classifiers, and the jobs that fit them and write their predictions."""

from spikelake.models.celltype.logreg import Logreg
from spikelake.models.celltype.lolcat import Lolcat

__all__ = ["Logreg", "Lolcat"]
