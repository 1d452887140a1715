"""The DNA of whole nucleotide genomes, drawn by the closed form of all other sequences."""
