"""The pipeline file, and the Prefect flow that brings it up to date."""
