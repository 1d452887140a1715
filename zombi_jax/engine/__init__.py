"""The Gillespie step, and the loops that run it for many replicates. Nothing here knows any biology.

A model supplies a `process.Process`. `lane` takes one replicate of it through `step`, and the loops `fused`
and `lockstep` do so for a whole `job`. `plan` chooses between them, and `chunks` shares a run out among
workers.
"""
