"""Receptive fields: a Gaussian fitted to the rates for small patches at a grid of positions."""

import math
from functools import partial

import numpy as np
from pydantic import Field

from spikelake.errors import NotApplicable
from spikelake.featurestore.feature import TablePlan, register
from spikelake.featurestore.gratings import numbers
from spikelake.featurestore.responses import Design, Responses, ratio
from spikelake.featurestore.stimuli import TrialParameters, stimuli
from spikelake.session import Session
from spikelake.trains import SpikeTrains

POSITION = ["x_position", "y_position"]
ITERATIONS = 30
COLUMNS = """
    rf_x          DOUBLE  The centre, as x_position; Allen's azimuth is 50 more [degrees]
    rf_y          DOUBLE  The centre, as y_position; Allen's elevation is 10 more [degrees]
    rf_width      DOUBLE  The horizontal SD [degrees]
    rf_height     DOUBLE  The vertical SD [degrees]
    rf_area       DOUBLE  The area above half of the peak [degrees²]
    rf_amplitude  DOUBLE  The peak above the surround; negative for suppression [Hz]
    rf_r_squared  DOUBLE  The share of the map's variance that the fit explains
    rf_p_value    DOUBLE  An F-test that position matters. Above alpha, the rest is NULL
"""


class FieldParameters(TrialParameters):
    alpha: float = Field(0.01, gt=0, le=1)


@register(version=1, columns=COLUMNS)
def receptive_fields(session: Session, parameters: FieldParameters) -> TablePlan:
    """The centre and size of a Gaussian fitted to the map of responses to Gabor patches."""
    for stimulus in sorted(stimuli(session, parameters), key=lambda found: -len(found.trials)):
        positions = {name: numbers(stimulus.trials, name) for name in POSITION}
        if all(values.nunique() >= 3 for values in positions.values()):
            placed = stimulus.only(
                positions["x_position"].notna() & positions["y_position"].notna()
            )
            conditions = placed.conditions(POSITION)
            grid = conditions.table.to_numpy(dtype=float)
            design = Design.of(placed, conditions.groups)
            return TablePlan(partial(_fields, design, grid, parameters.alpha))
    raise NotApplicable("no trials on a grid of x_position and y_position")


def _fields(
    design: Design, grid: np.ndarray, alpha: float, trains: SpikeTrains
) -> dict[str, np.ndarray]:
    responses = design.respond(trains)
    p_values = _anova(responses)
    mapped = p_values <= alpha
    fits = np.full((len(trains), 7), np.nan)
    if mapped.any():
        fits[mapped] = fit_gaussians(responses.rates[mapped], grid)
    x, y, width, height, amplitude, _, explained = fits.T
    return {
        "rf_x": x,
        "rf_y": y,
        "rf_width": width,
        "rf_height": height,
        "rf_area": 2 * math.pi * math.log(2) * width * height,
        "rf_amplitude": amplitude,
        "rf_r_squared": explained,
        "rf_p_value": p_values,
    }


def _anova(responses: Responses) -> np.ndarray:
    from scipy.special import fdtrc

    trials, means, squares = responses.moments
    total, groups = trials.sum(axis=1), (trials > 0).sum(axis=1)
    grand = ratio(np.nansum(trials * means, axis=1), total)
    between = np.nansum(trials * (means - grand[:, None]) ** 2, axis=1)
    within = np.maximum(np.nansum(squares, axis=1), 1e-12 * between)
    statistic = ratio(between * (total - groups), within * (groups - 1))
    return fdtrc(groups - 1, total - groups, statistic)


def fit_gaussians(maps: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Fit each row of `maps` (unit, position) by Levenberg-Marquardt, all units at once.

    Returns x, y, their SDs, the amplitude, the offset and R². A centre stays within one step of
    the grid, and an SD between a third of a step and the grid's size, where data can tell them.
    """
    known = np.isfinite(maps)
    surround = np.nanmedian(maps, axis=1)
    maps = np.where(known, maps, surround[:, None]).round(9)
    step = np.array([np.diff(np.unique(axis)).min() for axis in grid.T])
    lowest = np.r_[grid.min(axis=0) - step, step / 3, -np.inf, -np.inf]
    highest = np.r_[grid.max(axis=0) + step, np.ptp(grid, axis=0), np.inf, np.inf]

    # Start at the extreme of a blurred map, so that one noisy position cannot lead the fit off.
    blur = np.exp(-0.5 * (((grid[:, None] - grid) / step) ** 2).sum(axis=2))
    blurred = (maps - surround[:, None]) @ (blur / np.sqrt((blur**2).sum(axis=0)))
    peak = np.abs(blurred).round(9).argmax(axis=1)
    amplitude = blurred[np.arange(len(maps)), peak] / np.sqrt((blur**2).sum(axis=0))[peak]
    fits = np.column_stack([grid[peak], np.tile(step, (len(maps), 1)), amplitude, surround])

    def evaluate(trial: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scaled = (grid.T - trial[:, :2, None]) / trial[:, 2:4, None]
        bump = np.exp(-0.5 * (scaled**2).sum(axis=1, keepdims=True))
        slope = trial[:, 4:5, None] * bump * scaled / trial[:, 2:4, None]
        jacobian = np.concatenate([slope, slope * scaled, bump, np.ones_like(bump)], axis=1)
        residual = maps - trial[:, 5:] - trial[:, 4:5] * bump[:, 0]
        return jacobian * known[:, None], residual * known

    jacobian, residual = evaluate(fits)
    damping = np.full((len(maps), 1, 1), 0.1)
    for _ in range(ITERATIONS):
        gradient = (jacobian @ residual[:, :, None])[:, :, 0]
        pinned = ((fits <= lowest) & (gradient < 0)) | ((fits >= highest) & (gradient > 0))
        free = jacobian * ~pinned[:, :, None]
        normal = free @ free.transpose(0, 2, 1)
        normal += np.eye(6) * (damping * normal + 1e-12)
        move = np.linalg.solve(normal, free @ residual[:, :, None])[:, :, 0]
        trial = (fits + move).clip(lowest, highest)
        new_jacobian, new_residual = evaluate(trial)
        better = (new_residual**2).sum(axis=1) < (residual**2).sum(axis=1) * (1 - 1e-10)
        fits[better], jacobian[better] = trial[better], new_jacobian[better]
        residual[better] = new_residual[better]
        damping *= np.where(better, 0.3, 5.0)[:, None, None]
    spread = np.nanvar(np.where(known, maps, np.nan), axis=1) * known.sum(axis=1)
    return np.column_stack([fits, 1 - ratio((residual**2).sum(axis=1), spread)])
