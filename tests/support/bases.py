"""A nucleotide genome as plain lists of bases: what each event does to it, and the chance of each event."""

from typing import NamedTuple

ARCS = "duplication", "transfer", "loss", "inversion", "transposition", "translocation"


class Base(NamedTuple):
    """`before` and `after` tell whether its two sides, as they lie now, are inside a gene."""

    source: int
    position: int
    strand: int
    family: int
    before: bool
    after: bool
    made_by: tuple = ()  # the times of the events that have copied it

    def flipped(self):
        return self._replace(strand=-self.strand, before=self.after, after=self.before)


class Strand(NamedTuple):
    is_ring: bool
    bases: list

    def cuts(self):
        """The legal ones."""
        own = self.bases
        inner = [x for x in range(1 - self.is_ring, len(own)) if not own[x - 1].after and not own[x].before]
        return inner if self.is_ring else [0, *inner, len(own)]

    def turned(self, start):
        return self.bases[start:] + self.bases[:start]

    def arc(self, start, length):
        """What is before an arc, in it and after it, once a ring is rotated if it must be."""
        own, start = (self.turned(start), 0) if start + length > len(self.bases) else (self.bases, start)
        return own[:start], own[start : start + length], own[start + length :]


def gene(source, start, length, family):
    return [Base(source, start + x, 1, family, x > 0, x < length - 1) for x in range(length)]


def founded(chromosomes, genes, gene_length):
    """The genome at time 0: its chromosomes by id."""
    genome = {}
    for source, (length, topology) in enumerate(chromosomes):
        own = []
        for index in range(genes):
            spacer = len(range(index, length - genes * gene_length, genes))
            own += [Base(source, len(own) + x, 1, -1, False, False) for x in range(spacer)]
            own += gene(source, len(own), gene_length, source * genes + index)
        own += [Base(source, x, 1, -1, False, False) for x in range(len(own), length)]
        genome[source] = Strand(topology == "circular", own)
    return genome


def changed(genome, donor, event, source=0, family=0):
    """A genome after a `BlockEvent`, which may come from a `donor`. New DNA gets this source and family."""
    genome, kind, at = dict(genome), event.kind, event.dest_position
    own, moved = donor.get(event.chromosome), []
    if kind == "chromosome_origination":
        return genome | {event.new: Strand(True, gene(source, 0, event.length, family))}
    if kind == "fusion":
        bases = genome.pop(event.chromosome).turned(event.start) + genome.pop(event.dest_chromosome).turned(
            at
        )
        return genome | {event.new: Strand(own.is_ring, bases)}
    if kind in ("fission", "chromosome_loss"):
        bases = genome.pop(event.chromosome).turned(event.start)
        halves = enumerate([bases[: event.length], bases[event.length :]] * (kind == "fission"), event.new)
        return genome | {new: Strand(own.is_ring, half) for new, half in halves}
    if own:
        before, moved, after = own.arc(event.start, event.length)
        if event.lineage == event.target:
            genome[event.chromosome] = own._replace(bases=before + moved * (kind in ARCS[:2]) + after)
    if kind in ("loss", "deletion"):
        return genome
    into = genome[event.dest_chromosome]
    if kind in ARCS[:2]:
        moved = [x._replace(made_by=(*x.made_by, event.time)) for x in moved]
    elif kind == "origination":
        moved = gene(source, 0, event.length, family)
    elif kind == "insertion":
        bases = into.bases
        inside = (into.is_ring or 0 < at < len(bases)) and bases[at - 1].after and bases[at].before
        moved = [Base(source, x, 1, -1, inside, inside) for x in range(event.length)]
    moved = [x.flipped() for x in reversed(moved)] if event.flipped else moved
    return genome | {event.dest_chromosome: into._replace(bases=into.bases[:at] + moved + into.bases[at:])}


def may_lose(own, start, length):
    """Whether a chromosome keeps a base, and a gene if it has one, without an arc."""
    before, gone, after = own.arc(start, length)
    return before + after and (any(x.family >= 0 for x in before + after) or all(x.family < 0 for x in gone))


def _arcs(genome, mean):
    total = sum(len(own.cuts()) for own in genome.values())
    for name, own in genome.items():
        for start in own.cuts():
            lengths = [(end - start) % len(own.bases) if own.is_ring else end - start for end in own.cuts()]
            weights = {length: (1 - 1 / mean) ** length for length in lengths if length > 0}
            for length, weight in weights.items():
                yield weight / sum(weights.values()) / total, name, start, length


def _landings(genome, kind, name, start, length):
    """The chance of each place at which an arc may land. A transfer goes to the donor itself."""
    own = genome[name]
    size, wraps = len(own.bases), start + length > len(own.bases)
    first, cuts = (0, [(x - start) % size for x in own.cuts()]) if wraps else (start, own.cuts())
    if kind == "transposition":
        places = [x - length * (x > first) for x in cuts if not first < x <= first + length]
        places = [x for x in places if x or not own.is_ring or first + length < size]
        return [(1 / len(places), name, x) for x in places]
    if kind in ("transfer", "translocation"):
        every = {key: cuts if key == name else x.cuts() for key, x in genome.items()}
        every = {key: x for key, x in every.items() if kind == "transfer" or key != name}
        return [(1 / len(every) / len(places), key, x) for key, places in every.items() for x in places]
    return [(1, -1, -1) if kind == "loss" else (1, name, first + length * (kind == "duplication"))]


def events_of(genome, mean, inserted, deleted):
    """The rate of each event, as its kind, chromosome, start, length, destination and position.

    All rates are 1, and arcs have this `mean`. New genes have one base, and indels have fixed lengths.
    """
    for chance, *arc in _arcs(genome, mean):
        for kind in ARCS:
            if kind not in ("loss", "translocation") or may_lose(genome[arc[0]], *arc[1:]):
                yield from ((chance * x, (kind, *arc, *place)) for x, *place in _landings(genome, kind, *arc))
    bases = sum(len(own.bases) for own in genome.values())
    gaps = bases + sum(not own.is_ring for own in genome.values())
    yield 1, ("chromosome_origination", -1, -1, 1, -1, -1)
    for name, own in genome.items():
        size, cuts = len(own.bases), own.cuts()
        yield from ((1 / len(genome) / len(cuts), ("origination", -1, -1, 1, name, x)) for x in cuts)
        yield from (
            (1 / gaps, ("insertion", -1, -1, inserted, name, x)) for x in range(size + 1 - own.is_ring)
        )
        for start in range(size):
            length = min(deleted, size - 1, size if own.is_ring else size - start)
            if length and may_lose(own, start, length):
                yield 1 / bases, ("deletion", name, start, length, -1, -1)
        starts = cuts if own.is_ring else [0]
        for start, end in ((x, y) for x in starts for y in cuts):
            length = (end - start) % size
            if length and may_lose(own, start, length) and may_lose(own, end, size - length):
                yield 1 / len(starts) / len(cuts), ("fission", name, start, length, -1, -1)
        partners = [key for key, x in genome.items() if key != name and x.is_ring == own.is_ring]
        for key in partners:
            ends = genome[key].cuts() if own.is_ring else [0]
            chance = 1 / len(partners) / max(1, len(starts) * len(ends))
            yield from ((chance, ("fusion", name, x, -1, key, y)) for x in starts for y in ends)
        if len(genome) > 1:
            yield 1, ("chromosome_loss", name, 0, size, -1, -1)
