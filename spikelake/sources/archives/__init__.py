"""One module for each public archive. `spikelake pull` finds every `Archive` that is here."""
