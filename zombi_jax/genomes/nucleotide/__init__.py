"""Genomes in base pairs: genes and spacers as blocks of founding DNA, on the process of ordered genomes."""
