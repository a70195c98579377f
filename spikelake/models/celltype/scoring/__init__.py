"""Holding units out, and saying how well a classifier does on them."""
