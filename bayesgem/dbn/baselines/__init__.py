"""What moves a variable without being an edge: cycles, drifts, offsets per recording and hidden drivers."""
