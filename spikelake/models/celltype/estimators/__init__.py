"""The classifiers. They take arrays, and know nothing of a lake."""
