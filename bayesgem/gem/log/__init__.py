"""Event logs: reading them, and when each stream was observed."""
