"""Bringing a data set up to date with its archive."""
