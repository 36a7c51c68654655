"""Shot boundary detection: cuts, gradual transitions and slide changes."""
