"""The search for the parents and windows of a table."""
