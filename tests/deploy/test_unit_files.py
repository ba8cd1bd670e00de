"""What can be told from the units' text, with no rights."""

import re

import pytest
from machines import SOURCE, need, run

UNITS = [SOURCE / "deploy/systemd" / name for name in ("latentd.service", "latentd-node.service")]


@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.stem)
def test_exposure(unit):
    need("systemd-analyze")
    if "--offline" not in run("systemd-analyze", "--help"):
        pytest.skip("needs systemd 250")
    report = run("systemd-analyze", "security", "--offline=true", unit)
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", report)[1]) <= 2.5


def test_both_units_have_one_sandbox():
    coordinator, node = (unit.read_text().split("# The same in both units.")[1] for unit in UNITS)
    assert coordinator == node
