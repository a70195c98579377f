"""Population dynamics: the modes and trajectories of units recorded together."""
