"""Graphical event models, learned from event logs."""
