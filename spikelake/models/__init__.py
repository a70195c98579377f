"""Model jobs: they read features and write predictions back as tables."""
