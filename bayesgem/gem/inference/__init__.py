"""The NumPyro model, its samplers and their ArviZ output."""
