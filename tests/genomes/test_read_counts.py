"""Count tables and gene orders, as users have them."""

import pytest

from zombi_jax import genomes, species, stats

TREE = "((Homo_sapiens:1,cat:1):1,rat:2);"
TABLES = {
    "CAFE": "Desc\tFamily ID\trat\tHomo_sapiens\tcat\n(null)\t1\t3\t1\t2\nkinase, putative\t2\t0\t60\t0\n",
    "OrthoFinder": "Orthogroup\trat\tHomo_sapiens\tcat\tTotal\n1\t3\t1\t2\t6\n2\t0\t60\t0\t60\n",
    "write.csv": '"","rat","Homo_sapiens","cat"\n"1",3,1,2\n"2",0,6e+01,0\n',
    "write.csv with ids": '"","Family.ID","rat","Homo_sapiens","cat"\n"7",1,3,1,2\n"8",2,0,60,0\n',
    "write.table": '"rat" "Homo_sapiens" "cat"\n"1" 3 1 2\n"2" 0 60 0\n',
    "with remarks": "ID,rat,Homo_sapiens,cat,Remarks\n1,3,1,2,checked\n2,0,60,0,\n",
    "with a total": "Desc,ID,rat,Homo_sapiens,cat\n,1,3,1,2\n,2,0,60,0\nTotal,,3,61,2\n",
    "pandas": ",rat,Homo_sapiens,cat\n1,3.0,1.0,2.0\n2,0.0,60.0,0.0\n",
    "spreadsheet": "\ufeffID;rat;Homo sapiens;cat;\r\n1;3;1;2,0;\r\n2;0;60;0;\r\nTotal;3;61;2;\r\n;;;;\r\n",
}


def read(tmp_path, text, tree=None):
    (tmp_path / "counts.txt").write_bytes(text.encode())
    return genomes.read_counts(tmp_path / "counts.txt", tree and species.parse_trees(tree))


@pytest.mark.parametrize("text", TABLES.values(), ids=TABLES)
def test_tables_are_read_alike(tmp_path, text):
    data = read(tmp_path, text, TREE)
    assert (data.tip_names, data.families) == (["Homo_sapiens", "cat", "rat"], ["1", "2"])
    assert data.profiles.tolist() == [[1, 2, 3], [60, 0, 0]]
    assert read(tmp_path, text).profiles.tolist() == [[3, 1, 2], [0, 60, 0]]


def test_tables_without_families_or_their_names(tmp_path):
    assert read(tmp_path, "family\ta\tb\n").profiles.shape == (0, 2)
    assert read(tmp_path, "a,b\n1,2\n").profiles.tolist() == [[1, 2]]
    assert read(tmp_path, "X,Total\n1,2\n", "(Total:1,X:1);").profiles.tolist() == [[2, 1]]


@pytest.mark.parametrize(
    ("text", "tree", "words"),
    [
        ("id,a,b\nf,1,NA\n", None, "'b' has 'NA' for family 'f'"),
        ("id,a,b\nf,1,\n", None, "'b' has '' for family 'f'"),
        ("id,a,b\nf,1,-1\n", None, "whole number"),
        ("id,a,b\nf,1,2.5\n", None, "whole number"),
        ("id,a,b\nf,1,1e10\n", None, "whole number"),
        ("id;a;b\nf;1;1.000\n", None, "thousands"),
        ("id,a,a\nf,1,2\n", None, "'a' is there more than once"),
        ("f,1,2\ng,3,4\n", None, "header"),
        ("id,a,b\nf,1,2\n", "(a:1,c:1);", "only in the tree: 'c'; only in the data: 'b'"),
        ("", None, "empty"),
    ],
)
def test_a_bad_table_is_refused_with_the_cause(tmp_path, text, tree, words):
    with pytest.raises(ValueError, match=words):
        read(tmp_path, text, tree)


def test_what_real_data_lack_is_named(tmp_path):
    data = read(tmp_path, TABLES["CAFE"])
    with pytest.raises(ValueError, match="need the tree"):
        stats.summarize(data, "pan_genome", at_root=True)
    with pytest.raises(ValueError, match="no gene orders"):
        stats.summarize(data, "conserved_adjacencies")
    with pytest.raises(ValueError, match="strand"):
        genomes.from_orders({"a": [[("x", 0)]]}, topology="linear")
    with pytest.raises(TypeError, match="list of chromosomes"):
        genomes.from_orders({"a": [(1, 1), (2, -1)]}, topology="linear")
    with pytest.raises(ValueError, match="each of the 1 chromosomes of 'a'"):
        genomes.from_orders({"a": [[("x", 1)]]}, topology=["linear", "linear"])
