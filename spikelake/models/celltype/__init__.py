"""Cell-type classifiers, and the jobs that fit them and write their predictions."""

from spikelake.models.celltype.estimators.celltype import Celltype
from spikelake.models.celltype.estimators.logreg import Logreg
from spikelake.models.celltype.estimators.lolcat import Lolcat
from spikelake.models.celltype.estimators.mlp import Mlp

__all__ = ["Celltype", "Logreg", "Lolcat", "Mlp"]
