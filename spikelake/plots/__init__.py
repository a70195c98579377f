"""Figures, as matplotlib functions of tables and arrays that take `ax`. They know no lake."""
