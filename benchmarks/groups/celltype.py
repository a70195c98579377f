"""One split of the simulated V1 network in 4 classes: the time to reach a validation accuracy."""

import os
import tempfile
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import spikelake
from benchmarks.timing import Row, threads
from spikelake.models.celltype import Celltype, Lolcat
from spikelake.models.celltype.estimators.base import balanced_accuracy
from spikelake.models.celltype.inputs import Inputs
from spikelake.models.celltype.job import find_classifier
from spikelake.models.celltype.labelled import Training
from spikelake.models.celltype.scoring.evaluation import Sample
from spikelake.models.celltype.scoring.splits import make_splits
from spikelake.report import Report

HEADS, HEAD_SIZE, WIDTHS = 4, 16, (128, 32, 16, 16, 16)
Examples = tuple[np.ndarray, np.ndarray]


class Plain(nn.Module):
    """LOLCAT on one flat list of snippets, scattered to their units, as its authors lay it out."""

    def __init__(self, n_classes: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise(WIDTHS):
            layers += [nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU()]
        width, wide = WIDTHS[-1], HEADS * HEAD_SIZE
        self.encoder = nn.Sequential(*layers[:-2])
        self.gate = nn.Sequential(
            nn.Linear(width, wide, bias=False), nn.PReLU(), nn.Linear(wide, HEADS, bias=False)
        )
        self.values = nn.Sequential(nn.Linear(width, wide), nn.ReLU(), nn.Linear(wide, wide))
        self.classifier = nn.Sequential(nn.Linear(wide, 64), nn.ReLU(), nn.Linear(64, n_classes))

    def forward(self, units: Tensor, dropout: float = 0) -> Tensor:
        owners, kept = torch.nonzero(torch.rand(units.shape[:2]) >= dropout, as_tuple=True)
        encoded = self.encoder(units[owners, kept])
        gates, zeros = self.gate(encoded), torch.zeros(len(units), HEADS)
        index = owners[:, None].expand_as(gates)
        peaks = zeros.scatter_reduce(0, index, gates.detach(), "amax", include_self=False)
        raised = (gates - peaks[owners]).exp()
        weights = raised / zeros.index_add(0, owners, raised)[owners]
        values = weights[:, :, None] * self.values(encoded).unflatten(1, (HEADS, HEAD_SIZE))
        pooled = torch.zeros(len(units), HEADS, HEAD_SIZE).index_add(0, owners, values)
        return self.classifier(pooled.flatten(1))


def plain_convergence(train: Examples, validation: Examples) -> tuple[float, float]:
    """Return the accuracy within a point of the best of 100 epochs, and the time to first reach it."""
    torch.manual_seed(0)
    start, (classes, targets) = time.perf_counter(), np.unique(train[1], return_inverse=True)
    units, held = (torch.tensor(counts).float() for counts in (train[0], validation[0]))
    mean, spread = units.mean(dim=(0, 1)), units.std(dim=(0, 1)).clamp(min=1e-6)
    units, held = (units - mean) / spread, (held - mean) / spread
    network, history = Plain(len(classes)), []
    optimiser = torch.optim.AdamW(network.parameters(), 0.01, weight_decay=1e-5)
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimiser, [80])
    chances, truth = torch.tensor(1 / np.bincount(targets)[targets]), torch.tensor(targets)
    for _ in range(100):
        network.train()
        for batch in torch.multinomial(chances, len(units), replacement=True).split(64):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(units[batch], 0.45), truth[batch]).backward()
            optimiser.step()
        schedule.step()
        with torch.no_grad():
            guesses = classes[network.eval()(held).argmax(dim=1).numpy()]
        history.append((balanced_accuracy(guesses, validation[1]), time.perf_counter() - start))
    goal = max(score for score, _ in history) - 0.01
    return goal, next(seconds for score, seconds in history if score >= goal)


def _sample(lake: spikelake.Lake, model: str) -> Sample:
    step, catalog = find_classifier(model).step(model, {}), lake._catalog
    snapshot, where = catalog.snapshot(), "n_spikes / observed_time > 0.1"
    training = Training(lake.database(), step, "cell_class", where)
    inputs = Inputs(catalog, snapshot, step, training.units["session_id"], Report())
    return training.sample(inputs, Report())


def run() -> Iterator[Row]:
    data = Path(os.environ.get("SPIKELAKE_TEST_DATA", "../shared"), "data/v1-reduced")
    with tempfile.TemporaryDirectory() as folder:
        lake = spikelake.open(folder)
        lake.ingest(data, trials=data / "trials.csv")
        snippets, described = _sample(lake, "lolcat"), _sample(lake, "celltype")

    def parts(sample: Sample) -> tuple[Examples, Examples]:
        [split] = make_splits(sample.labels, np.arange(len(sample.labels)), 1, 0)
        return sample.examples(split.train), sample.examples(split.validation)

    train, validation = parts(snippets)
    Lolcat(epochs=1, device="cpu").fit(*validation)  # Torch loads its optimisers on first use.
    with threads(1):
        goal, theirs = plain_convergence(train, validation)
        # Our rate follows one cycle, so each length is a whole run; the shortest that does counts.
        for epochs in (10, 15, 20, 30, 50, 100):
            start = time.perf_counter()
            model = Lolcat(epochs=epochs, device="cpu").fit(*train, validation=validation)
            ours = time.perf_counter() - start
            if (score := balanced_accuracy(model.predict(validation[0]), validation[1])) >= goal:
                break
        task = f"`lolcat` to {goal:.3f} ({score:.3f} in {epochs} epochs)"
        yield Row(task, "PyTorch with scatter", 1, theirs, ours if score >= goal else np.inf, 3)

        train, validation = parts(described)
        start = time.perf_counter()
        Celltype().fit(*train, validation=validation)
        ours = time.perf_counter() - start
        yield Row(
            "`celltype`, whole training", "LOLCAT in PyTorch with scatter", 1, theirs, ours, 1
        )
