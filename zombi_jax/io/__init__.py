"""File formats: trees, alignments, tables and Parquet. It knows nothing of runs or levels."""
