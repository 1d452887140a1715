"""How a lineage ends."""

FATES = ("speciation", "extinct", "unsampled", "extant")
# These numbers are stored in files, so they never change.
SPECIATION, EXTINCT, UNSAMPLED, EXTANT = range(4)
