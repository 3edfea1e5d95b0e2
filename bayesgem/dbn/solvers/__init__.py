"""The objective of the whole network, and the two solvers that minimise it under bounds."""
