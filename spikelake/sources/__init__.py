"""Recordings on their way in and out. `spikelake ingest` finds every `Format` in this folder."""
