"""Every stored run is one table to pyarrow, pandas, polars and DuckDB."""

import shutil

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest

import zombi_jax
from zombi_jax import Execution, genomes, gillespie, joint, map_replicates, sequences, species, study, traits
from zombi_jax.columns.part import whole
from zombi_jax.store import reader

RUN = dict(replicates=6, seed=1, execution=Execution(chunk_size=2, workers=1))


def grow(**run):
    return species.simulate_species_tree(1.0, 0.3, n_extant=[2, 2, 3, 3, 5, 4], fossils=0.5, **RUN | run)


def extended_sequences(out):
    tree, model = species.parse_trees("((a:1,b:1):1,c:2);"), sequences.jc69()
    for lengths in [3, 5], [3, 5, 9, 4, 12, 1]:
        sequences.simulate_sequences(tree, model=model, length=lengths, ancestral=True, seed=1, out=out)


def many_states(out):
    model = sequences.reversible(np.ones((70, 70)), np.full(70, 1 / 70), [f"{x:02}" for x in range(70)])
    sequences.simulate_sequences(grow(), model=model, length=4, out=out, **RUN)


def statistic_of_tips(out):
    (model := out.with_name("m.toml")).write_text(
        'species = {birth = 1, total_time = 1.5}\ngenomes = {initial_families = 2, keep = ["genome_sizes"]}'
    )
    study.run(model, out.with_name("study"), **RUN)
    shutil.move(out.with_name("study") / "summary", out)


def arrays(ids):
    rows = np.array(ids)
    numbers = {kind: np.outer(rows, [1, 2]).astype(kind) for kind in ("bool", "uint16", "float32", "int64")}
    return numbers | {"a:b": np.ones((len(ids), 2, 3)), "text": rows.astype(str), "small": rows.astype("i1")}


def overlapping_shards(out):
    for shard, size in ((0, 2), 2), ((0, 3), 1), ((1, 2), 3):
        grow(out=out.with_name(str(size)), execution=Execution(shard=shard, chunk_size=size))
        shutil.copytree(out.with_name(str(size)), out, dirs_exist_ok=True)
    grow(out=out)


WRITERS = {
    "species": lambda out: grow(out=out),
    "trace": lambda out: grow(out=out, trace=True),
    "given trees": lambda out: species.parse_trees("(a:1,b:1);(c:2,'d e':2);").write(out),
    "traits": lambda out: traits.simulate_discrete(grow(), states=3, switch=1, out=out, **RUN),
    "two traits": lambda out: traits.simulate_continuous(grow(), rate={"a": 1, "b": 2}, out=out, **RUN),
    "joint": lambda out: joint.simulate_joint(
        birth=1.0, trait=traits.discrete(states=2, switch=0.5), until_extant=4, out=out, **RUN
    ),
    "ordered genomes": lambda out: genomes.simulate_genomes_ordered(
        grow(), duplication=0.2, inversion=1, initial_families=3, out=out, **RUN
    ),
    "sequences": extended_sequences,
    "many states": many_states,
    "process": lambda out: gillespie.simulate(
        gillespie.Reactions({"A -> B": 1.0}, {"A": 9}), 1, times=[0.2, 0.5], history=True, out=out, **RUN
    ),
    "statistic of tips": statistic_of_tips,
    "map_replicates": lambda out: map_replicates(arrays, 6, out, RUN["execution"]),
    "overlapping shards": overlapping_shards,
}
SLOW = "joint", "ordered genomes", "many states", "statistic of tips"


def flat(value):
    """The numbers or texts in nested lists. A binary value is a list of bytes."""
    if isinstance(value, bytes):
        return np.frombuffer(value, np.int8).tolist()
    return [x for each in value for x in flat(each)] if isinstance(value, list | np.ndarray) else [value]


@pytest.mark.parametrize("kind", [pytest.param(x, marks=[pytest.mark.slow] * (x in SLOW)) for x in WRITERS])
def test_every_reader_finds_every_value_in_the_folder_of_parts(tmp_path, kind):
    WRITERS[kind](out := tmp_path / "run")
    assert zombi_jax.load(out) is not None
    expected = {}
    for part in map(whole, reader.open_run(out).parts):
        entries = {f"{k}:{name}": x for k, table in part.tables.items() for name, x in table.columns.items()}
        for name, column in (part.columns | entries).items():
            expected.setdefault(name, []).extend(column.ravel().tolist())
    (folder,), files = out.glob("parts-*"), str(out / "parts-*/*.parquet")
    assert len({pq.read_schema(path).remove_metadata() for path in folder.iterdir()}) == 1
    for table in (
        pq.read_table(folder).to_pydict(),
        pd.read_parquet(folder).to_dict("list"),
        pl.read_parquet(folder).to_dict(as_series=False),
        pl.read_parquet(files).to_dict(as_series=False),
        duckdb.connect().read_parquet(files).pl().to_dict(as_series=False),
    ):
        np.testing.assert_equal({name: flat(column) for name, column in table.items()}, expected)
