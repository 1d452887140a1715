"""The claims of writers."""

import subprocess
import sys
from contextlib import closing

from zombi_jax.store.locks import NAME, Claim


def is_locked(path, row):
    probe = "import fcntl, sys; "
    probe += f"fcntl.lockf(open(sys.argv[1], 'ab'), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, {1 + row})"
    return bool(subprocess.run([sys.executable, "-c", probe, path / NAME], capture_output=True).returncode)


def test_a_claim_outlasts_another_of_its_process(tmp_path):
    with closing(Claim(tmp_path, range(5))):
        Claim(tmp_path, range(5, 9)).close()
        assert is_locked(tmp_path, 4) and not is_locked(tmp_path, 5)
    assert not is_locked(tmp_path, 4)
