"""Runs a model of any level: cuts its replicates into chunks, simulates them, and stores or resumes them.

`simulate` has the one entry point that every front end calls, and `simulator` says what a level must supply
to it. `streaming` writes chunks to disk as they finish. `fingerprint` and `sources` record what a stored run
was made from, `sizes` refuses results that will not fit, and `tracing` records every step for validation.
"""
