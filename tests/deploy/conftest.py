import hashlib
import shlex
import shutil

import pytest
from machines import APT_INSTALL, PICTURE, SLOW_PICTURE, Machine, Network, kept, minimal_debian, run

from harness import BUILD


@pytest.fixture(scope="session")
def package():
    return next(BUILD.glob("latentd_*.deb"), None) or pytest.skip("there is no package; `make deb` builds it")


@pytest.fixture(scope="session")
def debian():
    return minimal_debian()


@pytest.fixture(scope="session")
def server(debian, package):
    """Debian with systemd, Slurm (not enabled), and the package's libraries."""
    depends = run("dpkg-deb", "--field", package, "Depends").split(", ")
    libraries = " ".join(entry.split()[0] for entry in depends if "|" not in entry)
    script = f"""apt-get update -qq
        {APT_INSTALL} systemd dbus sudo procps munge slurm-wlm {libraries}
        apt-get clean
        systemctl disable munge slurmctld slurmd"""
    return kept(f"server-{hashlib.sha256(script.encode()).hexdigest()[:8]}", lambda folder: debian.copy(folder)(script))


@pytest.fixture
def network(debian):
    with Network() as network:
        yield network


@pytest.fixture
def copy_root(network, tmp_path):
    def copy(root, name="root"):
        network.callback(shutil.rmtree, tmp_path / name)
        return root.copy(tmp_path / name)

    return copy


@pytest.fixture
def boot(server, package, network, copy_root):
    """Gives a machine with the package installed. Its users alice and bob are in the group, and eve is not."""

    def booted(name):
        machine = Machine(network, name, copy_root(server, name))
        shutil.copy(package, machine.root / "root/latentd.deb")
        machine("dpkg -i latentd.deb; useradd -m -G latent alice; useradd -m -G latent bob; useradd -m eve")
        return machine

    return booted


def drawn(programs, arguments):
    """By the programs in the build folder."""
    return programs.run("imagine", *shlex.split(arguments), "-o", "-").stdout


@pytest.fixture
def picture(programs):
    return drawn(programs, PICTURE)


@pytest.fixture
def slow_picture(programs):
    return drawn(programs, SLOW_PICTURE)
