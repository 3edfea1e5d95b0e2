"""One label's rates on a given graph: priors, penalties, the MAP and quick draws, without JAX."""
