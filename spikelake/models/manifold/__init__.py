"""Encoding manifolds: units placed by how alike their responses are (Dyballa et al.)."""
