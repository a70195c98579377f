"""The lake on storage: immutable files, the log that publishes them, and SQL over them."""
