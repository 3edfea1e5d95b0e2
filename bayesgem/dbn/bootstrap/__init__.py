"""Refitting on resamples, for the stability of edges and for bands."""
