"""Replays the raw log of one replicate with plain lists, to check it against what the library reports."""

from collections import Counter

import numpy as np

from zombi_jax.genomes import log


def records(part, name):
    columns = part.tables[name].columns
    return [
        dict(zip(columns, row, strict=True))
        for row in zip(*(x.tolist() for x in columns.values()), strict=True)
    ]


def numbered_genes(part):
    """The records of genes, each with the line that it begins as `new`, in order of time."""
    genes, lines = records(part, log.GENES), 0
    for gene in genes:
        gene["new"] = None if gene["kind"] in (log.LOSS, log.REPLACED) else lines
        lines += gene["new"] is not None
    return sorted(genes, key=lambda gene: gene["time"])


def holder(genomes, nodes, node, copy):
    """A lineage's genome, which is copied from its parent's when it is first asked for."""
    if node not in genomes:
        genomes[node] = copy(holder(genomes, nodes, nodes.parent[node], copy))
    return genomes[node]


def replay_contents(part, nodes):
    """For each node, the family of each of its lines."""
    genomes = {0: {}}
    for gene in numbered_genes(part):
        source, target = (holder(genomes, nodes, gene[name], dict) for name in ("lineage", "target"))
        for node in gene["lineage"], gene["target"]:
            assert nodes.start[node] <= gene["time"] <= nodes.end[node]
        if gene["kind"] in (log.FOUNDER, log.ORIGINATION):
            assert gene["line"] == gene["new"]
        else:
            assert source[gene["line"]] == gene["family"]
        if gene["new"] is None:
            del target[gene["line"]]
        else:
            target[gene["new"]] = gene["family"]
    return [holder(genomes, nodes, node, dict) for node in range(len(nodes.end))]


def assert_profiles(genome, contents):
    counts = [Counter(contents[genome.tree.labels.index(name)].values()) for name in genome.tree.tip_names]
    expected = [[count[family] for count in counts] for family in range(genome.n_families)]
    np.testing.assert_array_equal(genome.profiles, np.reshape(expected, genome.profiles.shape))


def stored_orders(part):
    """For each node, its chromosomes as `{id: (is a ring, genes)}`."""
    genes, orders = iter(part.tables[log.ORDERS]["gene"].tolist()), {}
    for each in records(part, log.KARYOTYPES):
        order = [next(genes) for _ in range(each["length"])]
        orders.setdefault(each["lineage"], {})[each["chromosome"]] = bool(each["circular"]), order
    return orders


def _turn(genes, by):
    genes[:] = genes[by:] + genes[:by]


def _rearrange(move, own, other, arrivals, victims):
    kind, start, length = move["kind"], move["start"], move["length"]
    is_ring, genes = own.get(move["chromosome"], (True, []))
    if kind in (log.FISSION, log.FUSION) or start + length > len(genes):
        assert is_ring or not start
        _turn(genes, max(start, 0))
        start = 0
    segment = genes[start : start + length]
    if kind <= log.TRANSFER or kind == log.ORIGINATION:
        assert kind == log.ORIGINATION or [x >> 1 for x in segment] == [x["line"] for x in arrivals]
        segment = [2 * x["new"] + (old & 1) for x, old in zip(arrivals, segment or [0], strict=True)]
    elif kind <= log.TRANSLOCATION:
        del genes[start : start + length]
    for _, residents in other.values():
        residents[:] = [gene for gene in residents if gene >> 1 not in victims]
    if move["flipped"] == 1:
        segment = [gene ^ 1 for gene in reversed(segment)]
    if kind == log.FISSION:
        own |= {move["new"]: (is_ring, genes[:length]), move["new"] + 1: (is_ring, genes[length:])}
    elif kind == log.FUSION:
        partner = own.pop(move["destination"])[1]
        _turn(partner, move["position"])
        own[move["new"]] = is_ring, genes + partner
    elif kind == log.CHROMOSOME_ORIGINATION:
        own[move["new"]] = True, []
    elif move["destination"] >= 0:
        other[move["destination"]][1][move["position"] : move["position"]] = segment
    if kind in (log.FISSION, log.FUSION, log.CHROMOSOME_LOSS):
        del own[move["chromosome"]]


def replay_orders(part, nodes, rings):
    """What `stored_orders` should be. `rings` tells the topology of each founding chromosome."""

    def copy(genome):
        return {key: (is_ring, list(genes)) for key, (is_ring, genes) in genome.items()}

    genomes, by_time = {0: {key: (is_ring, []) for key, is_ring in enumerate(rings)}}, {}
    for gene in numbered_genes(part):
        by_time.setdefault(gene["time"], []).append(gene)
    for gene in sorted(by_time.get(0, []), key=lambda gene: gene["family"]):
        genomes[0][gene["family"] % len(rings)][1].append(2 * gene["new"])
    for move in records(part, log.MOVES):
        genes = by_time.get(move["time"], [])
        own, other = (holder(genomes, nodes, move[name], copy) for name in ("lineage", "target"))
        arrivals, victims = (
            [x for x in genes if x["new"] is not None],
            {x["line"] for x in genes if x["kind"] == log.REPLACED},
        )
        _rearrange(move, own, other, arrivals, victims)
    return {node: holder(genomes, nodes, node, copy) for node in range(len(nodes.end))}
