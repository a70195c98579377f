"""Results on their way out, to the tools that a lab already uses."""
