"""Choosing edges, directions and lags by evidence, with nothing to tune."""
