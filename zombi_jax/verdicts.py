"""How a validation can end, and its defaults. The command line reads them without importing JAX."""

PASSED, FAILED, TOO_LITTLE, NOT_APPLICABLE = "passed", "FAILED", "too little data", "not applicable"

LEVEL = 1e-6  # the chance of any false alarm
TOLERANCE = 2e-5  # lets in numbers that were saved with six digits
EVENTS = 10**7  # in a check of the installation
