"""One module a group. Its `run` checks that the answers agree, and yields timed rows."""
