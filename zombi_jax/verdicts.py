"""The verdicts of a validation, and its default settings.

They are apart from `validate` so that the command line can read them without importing JAX.
"""

PASSED, FAILED, TOO_LITTLE, NOT_APPLICABLE = "passed", "FAILED", "too little data", "not applicable"

LEVEL = 1e-6  # the chance that a correct simulator fails any of the tests
TOLERANCE = 2e-5  # how far numbers that should be equal may differ; it lets in those saved with six digits
EVENTS = 10**7  # how many events a check of the installation simulates
