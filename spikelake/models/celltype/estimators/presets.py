"""LOLCAT's settings for each task of Schneider et al. (2023), and the grid of their sweep."""

from typing import Any

_SHARED = {
    "heads": 4,
    "head_size": 16,
    "epochs": 100,
    "weight_decay": 1e-5,
    "dropout": 0.5,
    "trial_dropout": 0.4,
    "trial_dropout_form": "adaptive",
    "oversampling": "adaptive",
    "initialisation": "he",
    "smoothing": 0,
    "milestones": (80,),
}
PRESETS: dict[str, dict[str, Any]] = {
    "v1_4": {**_SHARED, "hidden_sizes": (32, 16, 16, 16), "learning_rate": 1e-3},
    "v1_16": {**_SHARED, "hidden_sizes": (128, 64, 64, 32), "learning_rate": 1e-4},
    "calcium_4": {
        **_SHARED,
        "hidden_sizes": (32, 16, 16),
        "learning_rate": 1e-2,
        "batch_size": 128,
        "milestones": (5, 80),
    },
    "calcium_8": {
        **_SHARED,
        "hidden_sizes": (64, 32, 32),
        "heads": 8,
        "learning_rate": 5e-3,
        "batch_size": 128,
        "epochs": 300,
        "milestones": (240,),
    },
    "neuropixels": {**_SHARED, "epochs": 300, "milestones": (100, 200), "search": 384},
}
SWEEP: dict[str, list[Any]] = {
    "merge_bins": [1, 2],
    "hidden_sizes": [(64, 32, 16), (64, 32, 16, 8), (128, 64, 32), (128, 64, 32, 16)],
    "learning_rate": [1e-2, 1e-3],
    "batch_size": [64, 128],
    "trial_dropout": [0.3, 0.45, 0.6],
    "dropout": [0.5, 0.7],
    "milestones": [(50, 100, 200), (100, 200)],
}
