"""How results are held in memory: ragged tables, the parts of an ensemble, and arrays of fixed shape."""
