"""Exported genomes read back with other programs' readers, and the command gives what Python gives."""

import csv
from collections import Counter
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pytest
from test_genome_results import KINDS, ODD, RATES, leaves, run
from typer.testing import CliRunner

import zombi_jax
from zombi_jax import genomes, species, traits
from zombi_jax.cli.app import program
from zombi_jax.rates import modifiers as mod
from zombi_jax.results import export

XML = {"": "http://www.recg.org"}


def read(path):
    return path.read_text(encoding="utf-8")


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def items(cell):
    return tuple(next(csv.reader([cell], delimiter=";", quotechar="'")))


def files(folder):
    return {str(path.relative_to(folder)): read(path) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module", params=KINDS)
def exported(request, tmp_path_factory):
    folder, result = tmp_path_factory.mktemp("export"), run(request.param)
    assert result.export(folder, folders=True) == len(result)
    return [(genome, folder / f"replicate_{genome.replicate_id}") for genome in result]


def test_counts(exported):
    for genome, folder in exported:
        names = genome.tree.tip_names
        expected = {family: counts for family, counts in enumerate(genome.profiles.tolist()) if any(counts)}
        cafe = [{unquote(title): x for title, x in row.items()} for row in rows(folder / "cafe_counts.tsv")]
        for table, key in (rows(folder / "profiles.tsv"), "family"), (cafe, "Family ID"):
            assert {int(x[key]): [int(x[name]) for name in names] for x in table} == expected
        account = rows(folder / "family_summary.tsv")
        assert [int(x["extant_copies"]) for x in account] == genome.profiles.sum(axis=1).tolist()
        assert read(folder / "species_extant.nwk") == genome.tree.newick(extant=True) + "\n"


def test_events_and_genomes(exported):
    for genome, folder in exported:
        events = rows(folder / "genome_events.tsv")
        assert [
            (float(x["time"]), x["kind"], int(x["family"]), items(x["parents"]), items(x["children"]))
            for x in events
        ] == [(x.time, x.kind, x.family, x.parents, x.children) for x in genome.events]
        ordered = "inversion" in genome.event_counts
        genes = rows(folder / ("gene_order.tsv" if ordered else "genomes.tsv"))
        for label in genome.tree.labels:
            own = [x for x in genes if x["lineage"] == label]
            assert {f"{label}_{x['copy']}": int(x["family"]) for x in own} == genome.genes(label)
            if ordered:
                assert [
                    (
                        int(x["chromosome"]),
                        x["topology"],
                        int(x["position"]),
                        (int(x["family"]), int(x["strand"])),
                    )
                    for x in own
                ] == [
                    (each.id, each.topology, *gene)
                    for each, order in zip(genome.chromosomes(label), genome.gene_order(label), strict=True)
                    for gene in enumerate(order)
                ]
        if ordered:
            first = [
                (x["topology"][0], x["position"], x["family"]) for x in rows(folder / "initial_genome.tsv")
            ]
            assert list(map("".join, first)) == ["l00", "l12", "l22", "l32", "l44", "l54", "c03"]
            for kind in "duplication", "transfer", "origination":
                segments = Counter(
                    (x["event"], x["length"]) for x in events if kind in x["kind"] and x["event"]
                )
                assert len(segments) == genome.event_counts[kind]
                assert all(int(length) == count for (_, length), count in segments.items())
            history = [
                (x["kind"], items(x["parents"]), items(x["children"]))
                for x in rows(folder / "chromosome_events.tsv")
            ]
            assert history == [(x.kind, x.parents, x.children) for x in genome.chromosome_events]
            moves = [
                (float(x["time"]), x["lineage"], int(x["start"]))
                for x in rows(folder / "rearrangement_events.tsv")
            ]
            assert moves == [(x.time, x.lineage, x.start) for x in genome.rearrangements]


def test_trees_and_reconciliations(exported):
    for genome, folder in exported:
        written = files(folder)
        for family in range(genome.n_families):
            tree = genome.gene_tree(family)
            for name in "complete", "extant":
                assert (
                    written.get(f"gene_trees/gene_tree_fam{family}_{name}.nwk", "\n")
                    == tree.newick(name == "extant") + "\n"
                )
            assert written.get(f"recphylo/fam{family}.xml", "") == tree.recphyloxml()
            if not (copies := {x.label: x for x in tree.reconciliation}):
                continue
            root = ElementTree.parse(folder / f"recphylo/fam{family}.xml")
            assert {x.text for x in root.findall("spTree//name", XML)} == set(genome.tree.labels)
            clades = {x.findtext("name", namespaces=XML): x for x in root.findall("recGeneTree//clade", XML)}
            assert clades.keys() == copies.keys()
            for label, clade in clades.items():
                assert clade.find("eventsRec", XML)[-1].get("speciesLocation") == copies[label].lineage
                assert all(copies[x.text].parent == label for x in clade.findall("clade/name", XML))
                arrivals = [
                    x.get("destinationSpecies") for x in clade.findall("clade/eventsRec/transferBack", XML)
                ]
                assert arrivals == [copies[label].recipient] * (copies[label].kind == "transfer")


@pytest.mark.parametrize("program, key", [("generax", "starting_gene_tree"), ("alerax", "gene_tree")])
def test_the_input_of_generax_and_alerax(exported, program, key):
    for genome, folder in exported:
        large, folder = np.flatnonzero(genome.profiles.sum(axis=1) >= 3), folder / "generax"
        assert folder.exists() == bool(large.size)
        if not large.size:
            continue
        head, *families = read(folder / f"families_{program}.txt").split("- ")
        tips = leaves(read(folder / "species_tree.nwk"))
        assert head == "[FAMILIES]\n" and set(map(unquote, tips)) == set(genome.tree.tip_names)
        for family, entry in zip(large, families, strict=True):
            paths = dict(line.split(" = ") for line in entry.splitlines()[1:])
            mapping = dict(map(str.split, read(folder / paths["mapping"]).splitlines()))
            assert mapping.keys() == leaves(read(folder / paths[key])).keys()
            assert set(mapping.values()) <= tips.keys()
            extant = {
                x.label: x.lineage for x in genome.gene_tree(family).reconciliation if x.kind == "extant"
            }
            assert {unquote(gene): unquote(tip) for gene, tip in mapping.items()} == extant


def test_an_export_replaces_only_its_own_files(tmp_path):
    result = run("odd")
    result.export(tmp_path)
    assert {x["replicate"] for x in rows(tmp_path / "genome_events.tsv")} == set("012345")
    mine = "replicate_2/gene_trees/gene_tree_fam0_mine_extant.nwk"
    (tmp_path / mine).write_text("mine")
    with pytest.raises(FileExistsError):
        result.export(tmp_path)
    counts = genomes.simulate_genomes_family(result.trees, **RATES, root_copies=[1, 0, 3, 1], record="counts")
    profiles = read(tmp_path / "replicate_0/profiles.tsv")
    counts.export(tmp_path, overwrite=True)
    written = files(tmp_path)
    assert written.pop(mine) == "mine" and written["profiles.tsv"] == profiles
    assert len(written) == 8 and len(list(tmp_path.iterdir())) == 9


def test_too_many_files_are_refused_with_a_range_that_fits(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "MAX_FILES", 200)
    with pytest.raises(zombi_jax.LimitError, match=r"up to \d+ files.*--replicates 0:") as error:
        run("odd").export(tmp_path / "out")
    assert not list(tmp_path.iterdir())
    run("odd").export(tmp_path, replicates=int(str(error.value).rpartition(":")[2].rstrip(")")))
    assert 0 < len(files(tmp_path)) <= 200


@pytest.mark.parametrize("simulate", [genomes.simulate_genomes_family, genomes.simulate_genomes_ordered])
@pytest.mark.slow
def test_flagged_and_empty_replicates(tmp_path, simulate):
    trees = species.simulate_species_tree(
        [0, 50, 1, 1], total_time=2, max_lineages=99, on_limit="flag", seed=1
    )
    rates = {"duplication": [0, 0, 9, 0], "initial_families": [2, 2, 2, 0]}
    result = simulate(trees, **rates, max_events=500, on_limit="flag", seed=1)
    assert (result.status != 0).tolist() == [False, True, True, False]
    assert result.presence(1).start.tolist() == [1, -1, -1, 0] and result[3].events == []
    result.export(tmp_path / "all", folders=True)
    for row in range(4):
        result[row : row + 1].export(tmp_path / str(row))
        assert files(tmp_path / str(row)) == files(tmp_path / f"all/replicate_{row}")
        assert len(rows(tmp_path / f"{row}/genome_events.tsv")) == 2 * (row == 0)
    with pytest.raises(zombi_jax.LimitError, match="replicate 2"):
        result[2].gene_tree(0)


def command(*arguments):
    return CliRunner().invoke(program(), list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.slow
def test_the_commands_give_what_python_gives(tmp_path):
    (tmp_path / "tree.nwk").write_text(ODD, encoding="utf-8")
    command("species", tmp_path, "--tree", tmp_path / "tree.nwk", "--ragged", "extinct")
    command("genomes", tmp_path, "--families", "nif", "--transfer-to", "Distance(2)", "--seed", 1)
    trees = zombi_jax.load(tmp_path / "species")
    rates = {"duplication": 0.2, "transfer": 0.1, "loss": 0.25, "origination": 0.5}
    genes = genomes.simulate_genomes_family(
        trees, **rates, families=["nif"], transfer_to=genomes.Distance(2), seed=1
    )
    command("export", tmp_path)
    genes.export(tmp_path / "python")
    assert files(tmp_path / "export/genomes") == files(tmp_path / "python")

    trait = traits.simulate_discrete(
        trees, states=["a", "b"], switch=mod.DrivenBy(genes.presence(100), {"present": 2}), seed=1
    )
    for name in "nif", 100:
        switch = f"DrivenBy('genomes:{name}', {{'present': 2}})"
        command("traits", tmp_path, "--states", "a,b", "--switch", switch, "--seed", 1, "--force")
        assert zombi_jax.load(tmp_path / "traits")[0].events == trait[0].events

    with pytest.raises(ValueError, match=r"--inversion .* --resolution ordered"):
        command("genomes", tmp_path, "--inversion", 1)
    flags = "--resolution ordered --transfer 0.2 --replacement 0.5 --chromosomes 2 --topology linear,circular"
    command(
        "genomes",
        tmp_path,
        *flags.split(),
        "--transfer-to",
        "DrivenBy('trait', {'a': 3})",
        "--seed",
        1,
        "--force",
    )
    expected = genomes.simulate_genomes_ordered(
        trees,
        transfer=0.2,
        replacement=0.5,
        chromosomes=2,
        topology=["linear", "circular"],
        transfer_to=mod.DrivenBy(trait, {"a": 3}),
        seed=1,
    )
    assert zombi_jax.load(tmp_path / "genomes")[0].events == expected[0].events
