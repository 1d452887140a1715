"""Stored runs: their manifests and recipes, and how their parts are written and found."""
