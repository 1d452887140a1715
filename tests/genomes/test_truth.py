"""Projected reconciliations, homologs and markers, against plain recursions over the complete gene trees."""

import csv
import re
from collections import Counter, defaultdict
from functools import cache
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest
from test_genome_export import XML, read
from test_genome_results import ODD, leaves
from typer.testing import CliRunner

import zombi_jax
from zombi_jax import genomes, sequences, species
from zombi_jax.cli.app import program
from zombi_jax.genomes import result as genome_results
from zombi_jax.stats import tree_distances

RATES = {
    "duplication": 0.2,
    "transfer": 0.7,
    "loss": 0.7,
    "origination": 0.7,
    "initial_families": 6,
    "seed": 4,
}
KINDS = pytest.mark.parametrize("kind", ["simulated", "odd", pytest.param("wgd", marks=pytest.mark.slow)])


@cache
def run(kind):
    if kind == "odd":
        return genomes.simulate_genomes_family(
            species.parse_trees(ODD, ragged="extinct"), **RATES, replicates=6
        )
    trees = species.simulate_species_tree(1.0, 0.6, total_time=3.5, sampling=0.8, replicates=12, seed=3)
    extra = {"wgd": 0.2, "retention": 0.5, "burn_in": 2} if kind == "wgd" else {}
    return genomes.simulate_genomes_family(trees, **RATES, **extra)


def by_family(result, table):
    rows = defaultdict(list)
    for row in result.to_arrow(table).to_pylist():
        rows[row.pop("replicate"), row.pop("family")].append(row)
    return rows


def families(result):
    for genome in result:
        for family in range(genome.n_families):
            copies = {each.label: each for each in genome.gene_tree(family).reconciliation}
            yield (genome.replicate_id, family), genome, copies


def ancestry(copies, label):
    return [] if label is None else [label, *ancestry(copies, copies[label].parent)]


def extant_tree(tree):
    """The daughters of each node of the extant tree."""
    nodes, daughters = tree.nodes, {}

    def kept(node):
        below = [x for child in np.flatnonzero(nodes.parent == node) for x in kept(child)]
        if len(below) < 2 and tree.labels[node] not in tree.tip_names:
            return below
        daughters[tree.labels[node]] = below
        return [tree.labels[node]]

    kept(0)
    return daughters


@KINDS
def test_the_projection_is_a_reconciliation_of_the_extant_trees(kind, monkeypatch):
    monkeypatch.setattr(genome_results, "_COPIES_AT_A_TIME", 500)
    table, seen = by_family(run(kind), "reconciliations"), Counter()
    for key, genome, copies in families(run(kind)):
        nodes, daughters, below = (
            {x["node"]: x for x in table[key]},
            extant_tree(genome.tree),
            defaultdict(list),
        )
        tips = [label for label, copy in copies.items() if copy.kind == "extant"]
        assert sorted(x for x in nodes if nodes[x]["kind"] == "extant") == sorted(tips)
        common = (
            [x for x in ancestry(copies, tips[0]) if all(x in ancestry(copies, y) for y in tips)]
            if tips
            else []
        )
        for label, node in nodes.items():
            below[node["parent"]].append(node)
            line = ancestry(copies, label)
            assert node["parent"] == next((x for x in line[1:] if x in nodes), None)
            assert node["recoverable"] == (common[0] in line)
            donors = [nodes[x]["lineage"] for x in line[1:] if x in nodes and nodes[x]["lineage"]]
            assert node["donor"] == (donors[0] if node["arrived"] and donors else None)
            assert node["kind"] == "loss" or node["time"] == copies[label].end
        for first, second in combinations(tips, 2):
            assert next(x for x in ancestry(copies, first) if x in ancestry(copies, second)) in nodes
        for label, node in nodes.items():
            stay = [x["lineage"] for x in below[label] if x["lineage"] and not x["arrived"]]
            seen[node["kind"], copies[label].kind] += 1
            assert (node["lineage"] in daughters) == (node["kind"] != "outside")
            if node["kind"] == "speciation":
                assert stay == daughters[node["lineage"]] and stay
            elif node["kind"] == "transfer":
                assert stay == [node["lineage"]] and len(below[label]) > 1
            elif node["kind"] == "outside":
                assert not stay and len(below[label]) > 1
            elif node["kind"] in ("duplication", "wgd"):
                assert stay == [node["lineage"]] * 2 and "loss" not in [x["kind"] for x in below[label]]
            else:
                assert not below[label] and (
                    node["kind"] == "loss" or node["lineage"] == copies[label].lineage
                )
            assert not below[label] or any(x["kind"] != "loss" for x in below[label])
    assert kind == "odd" or (seen["transfer", "speciation"] and seen["outside", "transfer"])
    assert seen["loss", "loss"] and seen["transfer", "transfer"] and (kind != "wgd" or seen["wgd", "wgd"])


@KINDS
def test_homologs_diverged_at_their_common_ancestor(kind):
    table, relations = by_family(run(kind), "homologs"), Counter()
    for key, _, copies in families(run(kind)):
        last = {copy.parent: label for label, copy in copies.items()}
        arrivals = {last[label] for label, copy in copies.items() if copy.kind == "transfer"}
        found, wanted = {frozenset([x.pop("gene"), x.pop("other_gene")]): x for x in table[key]}, {}
        for pair in combinations([x for x in copies if copies[x].kind == "extant"], 2):
            lines = [ancestry(copies, each) for each in pair]
            fork = next(x for x in lines[0] if x in lines[1])
            later = any(arrivals.intersection(line[: line.index(fork) - 1]) for line in lines)
            event = copies[fork].kind
            relation = (
                "xenolog"
                if later or event == "transfer"
                else "ortholog"
                if event == "speciation"
                else "paralog"
            )
            wanted[frozenset(pair)] = {"relation": relation, "event": event, "later_transfer": later}
            relations[relation] += 1
        assert found == wanted and len(table[key]) == len(wanted)
    assert len(relations) == 3


@KINDS
def test_markers_count_the_history_and_the_clades_that_differ(kind):
    table, distances = by_family(run(kind), "markers"), tree_distances(run(kind), rooted=True).rf
    for key, genome, copies in families(run(kind)):
        profile, kinds = genome.profiles[key[1]], Counter(x.kind for x in copies.values())
        rf = distances[key] if profile.max(initial=0) == 1 and profile.sum() > 2 else None
        wanted = {
            "genomes": np.count_nonzero(profile),
            "copies": profile.sum(),
            "single_copy": profile.max(initial=0) == 1,
            "universal": profile.all(),
            "duplications": kinds["duplication"],
            "transfers": kinds["transfer"],
            "losses": kinds["loss"],
            "rf": rf,
            "congruent": None if rf is None else rf == 0,
        }
        assert table[key] == [wanted] * bool(profile.any())


def test_with_loss_alone_all_genes_are_congruent_orthologs():
    genes = genomes.simulate_genomes_family(run("simulated").trees, loss=0.2, initial_families=5, seed=1)
    assert set(genes.to_arrow("homologs")["relation"].to_pylist()) == {"ortholog"}
    assert set(genes.to_arrow("markers")["rf"].to_pylist()) == {0, None}
    assert genes[:0].to_arrow("homologs").num_rows == genes[:0].to_arrow("markers").num_rows == 0


@pytest.mark.slow
@KINDS
def test_the_export_has_the_tables_and_their_recphyloxml(kind, tmp_path):
    result = run(kind)
    result.write(tmp_path / "genomes")
    assert CliRunner().invoke(program(), ["export", str(tmp_path), "--truth"]).exit_code == 0
    folder, table = tmp_path / "export/genomes", by_family(result, "reconciliations")
    for name in genome_results.TRUTH_TABLES:
        with (folder / f"{name}.tsv").open(encoding="utf-8", newline="") as file:
            lines = list(csv.DictReader(file, delimiter="\t"))
        for line, row in zip(lines, result.to_arrow(name).to_pylist(), strict=True):
            for title, value in row.items():
                if isinstance(value, float):
                    np.testing.assert_equal(float(line[title] or "nan"), value)
                else:
                    assert line[title].lower() == str("" if value is None else value).lower()
    for key, genome, _ in families(result):
        for name in "extant", "recoverable":
            path = folder / f"replicate_{key[0]}/recphylo_{name}/fam{key[1]}.xml"
            nodes = [x for x in table[key] if name == "extant" or x["recoverable"]]
            assert genome.gene_tree(key[1]).recphyloxml(**{name: True}) == (read(path) if nodes else "")
            if nodes:
                root = ElementTree.parse(path)
                assert {x.text for x in root.findall("spTree//name", XML)} == extant_tree(genome.tree).keys()
                for clade, node in zip(root.findall("recGeneTree//clade", XML), nodes, strict=True):
                    *arrival, event = clade.find("eventsRec", XML)
                    assert event.get("speciesLocation") == node["lineage"]
                    assert len(arrival) == (node["arrived"] and (name == "extant" or node is not nodes[0]))
                    below = [x["node"] for x in nodes if x["parent"] == node["node"]]
                    assert [x.text for x in clade.findall("clade/name", XML)] == below


@pytest.mark.slow
def test_the_files_of_astral_and_of_generax_with_alignments(tmp_path):
    trees = species.simulate_species_tree(1.0, 0.3, until_extant=7, replicates=3, seed=1)
    genes = genomes.simulate_genomes_family(trees, duplication=0.1, loss=0.2, initial_families=30, seed=1)
    genes.export(tmp_path / "genes")
    sequences.simulate_sequences(genes, model=sequences.jc69(), length=9, seed=1).export(tmp_path / "dna")
    for genome in genes:
        folder, profiles = tmp_path / f"genes/replicate_{genome.replicate_id}/astral", genome.profiles
        wide = profiles[np.count_nonzero(profiles, axis=1) > 3]
        for name, wanted in ("multi_copy", wide), ("single_copy", wide[wide.max(axis=1) == 1]):
            counts = [Counter(re.findall(r"[(,]([^(:]+):", x)) for x in read(folder / f"{name}.nwk").split()]
            assert [[x[tip] for tip in genome.tree.tip_names] for x in counts] == wanted.tolist()
        mapping = dict(map(str.split, read(folder / "gene_species.map").splitlines()))
        assert mapping == {gene: tip for tip in genome.tree.tip_names for gene in genome.genes(tip)}
        folder = tmp_path / f"dna/replicate_{genome.replicate_id}/generax"
        head, *entries = read(folder / "families.txt").split("- ")
        assert head == "[FAMILIES]\n" and len(entries) == (profiles.sum(axis=1) > 2).sum()
        assert leaves(read(folder / "species_tree.nwk")).keys() == set(genome.tree.tip_names)
        for entry in entries:
            paths = dict(line.split(" = ") for line in entry.splitlines()[1:])
            own = dict(map(str.split, read(folder / paths["mapping"]).splitlines()))
            assert re.findall(">(.*)", read(folder / paths["alignment"])) == list(own)
            assert own.items() <= mapping.items() and paths["subst_model"] == "GTR+G"


def test_the_truth_needs_the_history_and_room(monkeypatch):
    monkeypatch.setattr(genome_results, "host_memory", lambda: 100)
    with pytest.raises(zombi_jax.LimitError, match="pairs of homologs"):
        run("odd").to_arrow("homologs")
    counts = genomes.Genomes(
        run("odd").parts, run("odd").origin._replace(layout=run("odd").layout | {"history": False})
    )
    with pytest.raises(ValueError, match="record='history'"):
        counts.to_arrow("markers")


@pytest.mark.slow
def test_astral_gets_no_percent_sign_and_every_spelling_of_a_gene(tmp_path):
    tree = species.parse_trees("((A:1,'B b':1):1,(C:1,D:1):1);")
    genome = genomes.simulate_genomes_family(tree, initial_families=1, seed=1)
    genome.export(tmp_path)
    assert (tmp_path / "astral/single_copy.nwk").read_text() == "((A:1,B_20b:1):1,(C:1,D:1):1):0;\n"
    (gene,) = genome[0].genes("B b")
    pairs = dict(map(str.split, (tmp_path / "astral/gene_species.map").read_text().splitlines()))
    assert len(pairs) == 5 and pairs[gene.replace(" ", "%20")] == pairs[gene.replace(" ", "_20")] == "B_20b"
