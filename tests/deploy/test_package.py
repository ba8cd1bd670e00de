"""`make deb` and `make install`, in clean roots."""

import shutil

import pytest
from machines import APT_INSTALL, PICTURE, SOURCE, Machine, need, run

pytestmark = pytest.mark.deploy


def assert_a_user_draws_and_describes(root, picture):
    """In their own folder, and with no daemon. A phone's picture is decoded by one of the programs in lib/latentd."""
    shutil.copy(SOURCE / "tests/inputs/pictures/phone.heic", root / "opt")
    root(f'useradd -m alice; su - alice -c "latent imagine {PICTURE} -o alone.png"')
    assert (root / "home/alice/alone.png").read_bytes() == picture
    describe = "latent ask 'Describe the picture.' -m starter --image"
    assert "blue square" in root(f'su - alice -c "{describe} alone.png"')
    assert root(f'su - alice -c "{describe} /opt/phone.heic"').strip()


def test_lintian_finds_nothing(package):
    need("lintian")
    assert run("lintian", "--fail-on", "error,warning", package) == ""


def test_the_package_draws_and_describes_in_a_minimal_debian(debian, copy_root, package, picture):
    root = copy_root(debian)
    shutil.copy(package, root / "opt/latentd.deb")
    root(f"apt-get update -qq; {APT_INSTALL} /opt/latentd.deb")
    assert root("dpkg --verify latentd") == ""
    assert_a_user_draws_and_describes(root, picture)
    assert "DejaVuSans" in root("fc-match 'DejaVu Sans'")  # for the labels of a grid

    root("dpkg --purge latentd")
    assert root("find /etc /usr /var -name 'latent*'") == ""


def test_a_fresh_clone_installs_draws_serves_and_uninstalls(debian, network, copy_root, picture):
    need("git")
    root = copy_root(debian)
    run("git", "clone", "--quiet", "--no-hardlinks", SOURCE, root / "opt/clone")
    root(f"""cd /opt/clone; deploy/install-packages build; make install; make clean; mv /opt/clone /root
        {APT_INSTALL} systemd dbus""")
    assert_a_user_draws_and_describes(root, picture)

    machine = Machine(network, "one", root)
    machine("systemd-sysusers; systemd-tmpfiles --create latentd.conf; systemctl enable --now latentd latentd-node")
    machine("usermod -aG latent alice")
    assert machine.draw() == picture

    machine("systemctl disable --now latentd latentd-node; make -C clone uninstall")
    assert machine("find /usr/local -type f -path '*latent*'") == ""


def test_an_upgrade_keeps_the_settings_and_the_queue_and_so_does_a_purge_the_queue(boot, picture):
    machine = boot("one")
    machine.configure("lease = 33 s\n")
    machine("latent pause")
    job = machine(f"latent submit {PICTURE}", user="alice").strip()
    before = machine.show("latentd", "MainPID")

    machine("""dpkg-deb -R latentd.deb newer; sed -i 's/^Version: .*/&+1/' newer/DEBIAN/control
        dpkg-deb -Znone -b newer newer.deb; dpkg -i newer.deb""")
    assert machine.show("latentd", "MainPID") not in (before, "0")
    assert machine("cat /etc/latentd/latentd.conf") == "lease = 33 s\n"

    machine("dpkg --remove latentd")
    assert not machine.succeeds("pgrep -u latent")
    machine("dpkg -i newer.deb")
    assert machine.show("latentd", "ActiveState") == "active"

    assert "Keeping the jobs" in machine("dpkg --purge latentd")
    assert machine("find /etc /usr /var/cache -name 'latentd*'") == ""
    machine("dpkg -i latentd.deb; latent resume")
    assert machine.result(job) == picture


def test_an_upgrade_leaves_a_disabled_service_off(boot):
    machine = boot("one")
    machine("systemctl disable --now latentd; dpkg -i latentd.deb")
    assert (machine.show("latentd", "UnitFileState"), machine.show("latentd", "ActiveState")) == (
        "disabled",
        "inactive",
    )


def test_a_backup_brings_back_the_jobs_and_the_invitations(boot, picture):
    old, new = boot("one"), boot("two")
    old.configure("listen = 7447\n")
    old("systemctl restart latentd; latent pause")
    server = old(f"latent invite client --all-jobs --url --host {new.host.address}").strip()
    job = old(f"latent submit {PICTURE}", user="alice").strip()
    old("latent backup latentd.tar.gz")

    shutil.copy(old.root / "root/latentd.tar.gz", new.root / "root")
    new.configure("listen = 7447\n")
    new("""systemctl stop latentd; rm -r /var/lib/latentd/jobs.sqlite* /var/lib/latentd/inputs /var/lib/latentd/results
        tar -xf latentd.tar.gz -C /var/lib/latentd; systemctl start latentd; latent resume""")
    old(f"export LATENT_SERVER={server}; latent wait {job}; latent get {job} -o out.png", user="eve")
    assert (old.root / "home/eve/out.png").read_bytes() == picture
