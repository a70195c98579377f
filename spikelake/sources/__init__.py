"""One module a format, each giving Sessions, and the steps that put them in the lake."""
