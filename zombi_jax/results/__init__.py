"""What the results of all levels share: ensembles, traces, conversions and text export."""
