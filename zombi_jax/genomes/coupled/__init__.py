"""Genomes whose genes depend on each other, so that all lineages of a tree are followed together in time."""
