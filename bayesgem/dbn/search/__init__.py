"""The posterior over graphs: networks scored by Laplace's approximation, and a sampler over orders and parent sets."""
