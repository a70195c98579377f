"""Small networks that train side by side, as batched products, each on units of its own."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch.nn.functional import cross_entropy, gelu

from spikelake.models.celltype.estimators.runtime import AdamW, one_cycle, one_thread
from spikelake.models.celltype.estimators.sampling import balanced_draws

LEARNING_RATE, WEIGHT_DECAY, BATCH_SIZE = 0.01, 0.1, 128


@one_thread()
def train(
    batch: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    targets: np.ndarray,
    subsets: Sequence[np.ndarray],
    *,
    width: int,
    steps: int,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Train a network on each subset of the units, drawing classes equally often.

    `batch` gives the inputs of some units (network, unit), and the SD of the noise to add to each.
    Returns the slopes and biases of the hidden layers, and then those of the outputs.
    """
    generator = torch.Generator().manual_seed(int(rng.integers(2**31)))
    n_inputs, n_classes = batch(subsets[0][None, :1])[0].shape[2], targets.max() + 1
    layers = [
        torch.empty(len(subsets), rows, outputs)
        .uniform_(-(inputs**-0.5), inputs**-0.5, generator=generator)
        .requires_grad_()
        for inputs, outputs in ((n_inputs, width), (width, n_classes))
        for rows in (inputs, 1)
    ]
    optimiser = AdamW(layers, WEIGHT_DECAY)
    draws = [balanced_draws(targets[own], min(BATCH_SIZE, len(targets)), rng) for own in subsets]
    for share in one_cycle(steps).tolist():
        units = np.array([own[next(drawn)] for own, drawn in zip(subsets, draws, strict=True)])
        values, noise = map(torch.from_numpy, batch(units))
        # The networks see different units, so they can share the costly random numbers.
        noisy = values.addcmul(noise, torch.randn(values.shape[1:], generator=generator))
        logits = gelu(noisy @ layers[0] + layers[1]) @ layers[2] + layers[3]
        loss = cross_entropy(logits.flatten(0, 1), torch.from_numpy(targets[units.ravel()]))
        optimiser.descend(loss, LEARNING_RATE * share)
    return [layer.detach().numpy() for layer in layers]
