"""The tables in which the history of genomes is recorded, and the codes of its events.

A *gene lineage* is a gene as it is handed down. It begins with an origination, a duplication or a transfer,
and every species lineage below that point inherits it, until it is lost there. Speciations therefore need no
record. In columns and variables, `line` is the id of a gene lineage, and `lineage` is always a branch of the
species tree, given by the id of its node. Gene lineages are numbered in the order of the records that begin
them, and any other record of a gene lineage comes after the one that began it.

The table `GENES` has a record for each gene of each event, in no particular order of time:

    time, kind, lineage   When, what and where.
    line, family          The gene concerned. For `FOUNDER` and `ORIGINATION` that is the new gene lineage.
    target                The species lineage that gains or loses a gene. It is `lineage`, but for a transfer.

`FOUNDER` is the first copy of a family that is there at time 0. `ROOT_COPY` is a further copy of such a
family: a duplication at time 0 that counts as no event. A `REPLACED` record is the loss of a resident gene,
and comes just before the transfer that causes it. A `WGD` record is a pair that a whole-genome duplication
has left: like a duplication, it begins the gene lineage of the new copy. A burn-in has times below 0.

If the model has whole-genome duplications, the table `WGDS` has the `lineage` and the `time` of each.

Ordered genomes have three more tables. Like gene lineages, chromosomes keep their id through speciations.

`MOVES` has one record for each event, in order of time, with -1 for what does not apply:

    time, kind, lineage, target   As above.
    chromosome, start, length     The gene segment: the neighbouring genes that the event acts on.
    destination, position         Where it enters, counted once it and any replaced genes have left.
    flipped                       Whether it was inverted on the way.
    new                           The id of a new chromosome; a fission or a WGD makes that one and the next.

A circular chromosome is stored as a list, which some events first rotate. If a gene segment runs past the end
of the list, the list is rotated so that the segment starts at 0. A fission or a fusion rotates it to begin at
`start`, and a fusion rotates the other chromosome, `destination`, to begin at `position`. A fission then cuts
after `length` genes, and a fusion appends the other chromosome. A WGD has a record for each chromosome.

`KARYOTYPES` has the `lineage`, `chromosome`, `length` and `circular` of each chromosome at the end of each
branch, with those of one species lineage together and in order. `ORDERS` has their genes in that order, in
the column `gene`: twice the id of the gene lineage, plus 1 on the reverse strand.
"""

import numpy as np
from jaxtyping import Bool, Int

GENES, MOVES, KARYOTYPES, ORDERS, WGDS = "genes", "moves", "karyotypes", "orders", "wgds"
PROFILES = "profiles"  # kept with record="counts": the column `count`, by family and then by extant tip

# These numbers are stored in files, so they never change.
EVENTS = (
    *("duplication", "transfer", "loss", "origination", "inversion", "transposition", "translocation"),
    *("fission", "fusion", "chromosome_loss", "chromosome_origination"),
)
DUPLICATION, TRANSFER, LOSS, ORIGINATION, INVERSION, TRANSPOSITION, TRANSLOCATION = range(7)
FISSION, FUSION, CHROMOSOME_LOSS, CHROMOSOME_ORIGINATION, FOUNDER, ROOT_COPY, REPLACED, WGD = range(7, 15)
INSERTION, DELETION = 24, 25  # in nucleotide genomes
NAMES = dict(enumerate(EVENTS)) | {INSERTION: "insertion", DELETION: "deletion"}  # of all that has a rate
FAMILY_EVENTS = EVENTS[: ORIGINATION + 1]
WGD_EVENTS = "wgd", "wgd_retained"  # the counts of whole-genome duplications, and of the pairs that they left


def is_loss(kinds: Int[np.ndarray, " record"]) -> Bool[np.ndarray, " record"]:
    """Which records of `GENES` end a gene lineage in their `target`. All the others begin one."""
    return (kinds == LOSS) | (kinds == REPLACED)
