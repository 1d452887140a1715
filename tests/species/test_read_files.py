"""Newick and NEXUS as users have them: the right tree, or a refusal that names the cause."""

import subprocess
import sys

import numpy as np
import pytest

from zombi_jax.species import parse_trees, read_trees

PLAIN = "((a:1,b_c:1):2,A:3):0.5;"
CLEAN = "((a:1,b_c:1)n1:2,A:3)n0:0.5;"
NEXUS = """#NEXUS
[It's a comment; with [another] inside]
begin taxa; dimensions ntax=3; taxlabels A a b_c; end;
begin data; format gap=- missing=?; matrix A AC(GT) a ACG b_c ACT; end;
Begin Trees;
  Translate 1 a, 2 b_c, 3 'A';
  tree * one [&lnP=-1.5] = [&R] ((1[&range={1,2}]:1,2:[&rate=1]1):2,3:3):0.5;
  UTREE 2=((1: 1, 2: 1): 2, 3: 3): 0.5;
End;
begin figtree; set font="Sans; 8"; end;
"""


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN + "\r\n\r\n",
        "(\r(a:1,\rb_c:1)\r:2,\tA : 3):0.5 ;;",
        PLAIN[:-1] + "\n",
        "3 1\n" + PLAIN,
        "[&U] " + PLAIN + " [the end]",
        "[x]\n" * 2000 + PLAIN,
        "(([x]'a':1,\"b_c\"[y]:1):2,A:3[&&NHX:S=it's]):0.5;",
        "((a:1e0,b_c:10E-1)95:+2.,A:0.3e+1)1e-3:.5;",
        "((a:1,b_c:1)'87.5/99':2,A:3)a:0.5;",
        "((a:1,b_c:1)clade:2,A:3)clade:0.5;",
        "#nexus\nbegin taxa; taxlabels A a b_c; end; begin trees; tree t = ((2:1,b_c:1):2,1:3):0.5; end;",
        "#NEXUS\nbegin trees; translate x a, y b_c,; tree t = ((x:1,y:1):2,A:3):0.5;",
    ],
    ids=lambda text: ascii(text[:40]),
)
def test_ways_to_write_one_tree(text, tmp_path):
    (tmp_path / "tree").write_bytes(text.encode())
    assert read_trees(tmp_path / "tree").newicks() == parse_trees(text).newicks() == [CLEAN]


def test_each_tree_of_a_file_is_a_replicate():
    second = "begin trees; translate 1 x, 2 y; tree t = (2:4,1:4); end;"
    trees = parse_trees(NEXUS + second)
    assert trees.newicks() == [CLEAN, CLEAN, "(y:4,x:4)n0:0;"]
    assert trees.replicate_ids.tolist() == [0, 1, 2]
    assert trees.age.tolist() == [3.5, 3.5, 4]
    assert parse_trees(f"{PLAIN}\n\n{PLAIN} x:2;").n_extant.tolist() == [3, 3, 1]


@pytest.mark.parametrize(
    "start, names",
    [("", "213"), ("translate 1 3, 2 1, 3 2;", "132"), ("taxlabels 3 1 2;", "213")],
)
def test_names_that_are_numbers(start, names):
    text = f"#NEXUS\nbegin trees; {start} tree t = (2:1,1:1,3:1); end;"
    assert parse_trees(text)[0].tip_names == list(names)


@pytest.mark.parametrize(
    "text, cause",
    [
        ("", "has no trees"),
        ("#NEXUS\nbegin taxa; taxlabels a b; end;", "has no trees"),
        (">a\nACGT\n", "line 1 starts with '>a', and not with a tree"),
        ("2 1\n(a,b)'B(1,2)';", "tree 1: its branch lengths are missing"),
        (PLAIN + "(a:1,b);", "tree 2: the branch to tip 'b' is missing its length"),
        ("((a:1,b:1),c:1);", "a clade that starts with tip 'a' is missing its length"),
        ("(a:1,b:1,);", "a tip without a name is missing"),
        ("(a:1,b:-1e-3);", "tip 'b' has the negative length -1e-3"),
        ("(a:1,b:1):-1;", "the root has the negative length"),
        *((f"(a:1,b:{x});", f"'{x}', which is not a finite") for x in ("nan", "inf", "1e999", "1_0", "x")),
        ("(a:1e308,b:1e308):1e308;", "add up to more"),
        ("(a:1,'a':1);", "2 tips are called 'a'"),
        ("(a:1,\nHomo sapiens:1);", "line 2, column 6 has 'sapiens'.*single quotes"),
        ("((a:1,b:1):1 c:2);", "column 14 has 'c' where a comma"),
        ("(a:1:2,b:1);", "has ':'"),
        ("((a:1,b:1):1;", "has ';' where a comma"),
        ("(a:1,b:1));", r"has '\)' where the semicolon"),
        ("(a:1,b:1)\n(a:1,b:1)\n", r"line 2, column 1 has '\(' where the semicolon"),
        ("(a:1,b:1):0.5", "semicolon.*cut off"),
        ("(a:1,'b:1);", "quote that opens on line 1 is never closed"),
        (f"{PLAIN}\n[ {PLAIN}", "comment.*never closed"),
        (NEXUS.replace("3:3", "4:3"), "tip 4 is a number that the translate table"),
        (NEXUS.replace("2 b_c", "1 b_c"), "key '1' twice"),
        (NEXUS.replace("2 b_c", "2 a"), "2 tips are called 'a'"),
        (NEXUS.replace("Trees;", "Trees"), "out of place"),
        (NEXUS.replace("UTREE", "TRE"), "line 8 holds a tree"),
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_a_refusal_names_the_file_and_the_cause(text, cause, tmp_path):
    (tmp_path / "mine.tre").write_text(text)
    with pytest.raises(ValueError, match=f"mine.tre.*{cause}"):
        read_trees(tmp_path / "mine.tre")


def test_a_file_that_is_cut_off_never_gives_a_wrong_tree():
    for text in NEXUS, f"{PLAIN}\n{PLAIN}\n":
        counts = set()
        for size in range(len(text) + 1):
            try:
                newicks = parse_trees(text[:size], ragged="extinct").newicks()
            except ValueError:
                continue
            assert set(newicks) == {CLEAN}
            counts.add(len(newicks))
        assert counts == {1, 2}


def test_wrong_arguments(tmp_path):
    for encoding in "utf-16", "utf-16-le", "cp1252":
        (tmp_path / "tree").write_text("(é:1,b:1);", encoding)
        with pytest.raises(ValueError, match="not UTF-8"):
            read_trees(tmp_path / "tree")
    with pytest.raises(ValueError, match="use parse_trees"):
        read_trees(PLAIN)
    with pytest.raises(TypeError, match="use read_trees"):
        parse_trees(tmp_path)
    with pytest.raises(ValueError, match="ragged must be"):
        parse_trees(PLAIN, ragged=True)


def test_rounding_is_snapped_and_a_real_gap_needs_a_choice():
    tree = parse_trees("((a:0,b:0):99.9991,c:100):1000;")[0]
    assert tree.nodes.end.tolist() == [1000, 1099.9991, 1100, 1100, 1100]
    text = "(a:99.998,b:40,c:100):1000;"
    with pytest.raises(ValueError, match=r"2 of its 3 tips.*60%.*'b' by 60, 'a' by 0.002.*ragged="):
        parse_trees(text)
    extinct, extended = (parse_trees(text, ragged=choice)[0] for choice in ("extinct", "extend"))
    assert extinct.fates == {"a": "extinct", "b": "extinct", "c": "extant"}
    assert extinct.nodes.end.tolist() == [1000, 1099.998, 1040, 1100]
    assert extended.newick() == "(a:100,b:100,c:100)n0:1000;"
    with pytest.raises(ValueError, match="unrooted"):
        parse_trees("[&U] " + text, ragged="extend")


def test_a_deep_ladder_and_a_wide_star():
    size = 20_000
    ladder = "(" * size + "t0:1" + "".join(f",t{tip}:{tip}):1" for tip in range(1, size + 1)) + ";"
    star = "(" + ",".join(f"t{tip}:1" for tip in range(size + 1)) + ");"
    trees = parse_trees(ladder + star)
    assert trees.age.tolist() == [size + 1, 1]
    assert trees[0].tip_names == trees[1].tip_names == [f"t{tip}" for tip in range(size + 1)]
    np.testing.assert_array_equal(parse_trees("".join(trees.newicks(True))).nodes.parent, trees.nodes.parent)


def test_dendropy_is_imported_only_to_read():
    code = "import sys, zombi_jax.species, zombi_jax.cli.app; sys.exit('dendropy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
