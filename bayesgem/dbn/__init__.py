"""Dynamic Bayesian networks, learned from regularly sampled series by NTS-NOTEARS."""
