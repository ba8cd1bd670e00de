import os
import re
import subprocess
from pathlib import Path

import pytest

from harness import BUILD

# Taken before each test is given a home of its own: downloads go to the user's cache, with the user's token.
USER_ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("LATENT_")}


@pytest.fixture
def pull(tmp_path):
    """Gives a published model's folder, or skips the test if the hub will not serve it."""

    def installed(name, runs=True):
        settings = USER_ENVIRONMENT | {"LATENT_MODELS": str(tmp_path / "models"), "LATENT_STATE": str(tmp_path)}
        result = subprocess.run(
            [BUILD / "bin/latent", "pull", name, "-q"], env=settings, capture_output=True, text=True
        )
        if result.returncode != 0:
            reason = result.stderr.splitlines()[-1]
            if not runs and "was not installed" in reason:  # a part of a model, which stays in the hub's cache
                return Path(re.search(r"/\S*/snapshots/\w+", reason)[0])
            assert "was not installed" not in reason
            assert "does not match its hash" not in reason
            pytest.skip(f"{name}: {reason}")
        return tmp_path / "models" / name

    return installed
