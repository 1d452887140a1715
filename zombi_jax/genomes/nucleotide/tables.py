"""The tables in which the history of nucleotide genomes is stored. Each has a row for each replicate.

A *source* is a piece of founding DNA: a chromosome at time 0, a new gene or an insertion. Sources are
numbered in that order, from 0. A *block* is an interval of a source as it is handed down. Like a gene
lineage, it keeps its id through speciations and moves. Cutting or copying a block makes new ones.

`BLOCKS` has every block that there ever was, in order of id:

    source, start, end   Its bases, counted from 0 in the source, with `end` one past the last.
    family               The id of the gene family that it is part of, or -1 for spacer.
    copy                 The pieces of a founding gene or spacer that were copied by the same events share it.
    is_break             Whether its `start` is the edge of a gene or source, or a cut that no indel made.

`CHANGES` has a record for each block that a genome gains or loses, in order of time:

    time, kind           When and what. A lost chromosome counts as `LOSS`, and a new one as `ORIGINATION`.
    lineage, target      The species branch that it happens in, and the one that gains or loses.
    block                The new block, or the one that is lost.
    parent               The block that is copied, or -1.
    event                The index of its event in `EVENTS`, or -1 for a `FOUNDER`.

`EVENTS` has the columns of `log.MOVES`, with `start`, `length` and `position` in bases.

`CHROMOSOMES` has the `lineage`, `chromosome`, `circular` and number of `blocks` of each chromosome at the end
of each branch, with those of one species lineage together and in order. `ORDERS` has their blocks in that
order, in the column `block`: twice the id, plus 1 if it is reversed. Most blocks keep their neighbours,
so an entry `-n` stands for `n` more on the same strand, whose ids count up from the one before, or down if
that is reversed. Such a run may go on into the next chromosome.

`FOUNDING` has the `length` of each chromosome at time 0, and whether it is `circular`.

`LENGTHS` has the `length` of the genome of each extant tip. It is the only one that `record="counts"` keeps.
A result also has the table `log.GENES`, or else `log.PROFILES`, as one of gene families does.
"""

BLOCKS, CHANGES, EVENTS, LENGTHS = "blocks", "block_changes", "block_events", "lengths"
CHROMOSOMES, ORDERS, FOUNDING = "chromosomes", "block_orders", "founding"
