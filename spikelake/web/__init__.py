"""The web explorer, its read-only SQL endpoint, and reports as single HTML files."""
