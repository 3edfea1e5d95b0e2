"""The penalised fit of NTS-NOTEARS: its objective and its two solvers."""
