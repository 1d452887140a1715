"""How a lineage ends."""

FATES = ("speciation", "extinct", "unsampled", "extant")
# These numbers are stored in files, so they never change.
SPECIATION, EXTINCT, UNSAMPLED, EXTANT = range(4)
EVENTS = ("speciation", "extinction")  # the events behind the first two fates
