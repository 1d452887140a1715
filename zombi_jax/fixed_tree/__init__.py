"""What the levels that run on given trees share: traits, genomes and sequences.

`pairing` gives each replicate its tree and its drivers, `simulator` makes the chunks of a run, and `result`
has the base class of the ensembles.
"""
