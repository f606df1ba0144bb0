"""A primary and its followers behind one address. docs/replication.md has the rules."""
