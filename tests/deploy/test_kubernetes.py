"""The manifests under a real control plane, and the image. No kubelet runs: `Pod` does a small part of its work."""

import base64
import json
import os
import re
import secrets
import shutil
import subprocess
from pathlib import Path

import pytest
from machines import INSTALLING, PATH, PICTURE, SOURCE, Container, Network, Root, hub_on, need, need_namespaces, run

from harness import SMALL, wait_until

pytestmark = pytest.mark.deploy

FOLDER = SOURCE / "deploy/kubernetes"
COMPONENT = "app.kubernetes.io/component"
ROLES = ["head", "text", "vae", "vision"]


class ControlPlane:
    """On the loopback of a host of its own. Calling it runs kubectl."""

    def __init__(self, network):
        self.network, self.host = network, network.host()
        token = secrets.token_hex()
        Path("tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        run("openssl", "genrsa", "-out", "accounts.key")
        self.start("etcd --data-dir=etcd --unsafe-no-fsync")
        self.start(f"""kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --cert-dir=certs
            --advertise-address={self.host.address} --service-cluster-ip-range=10.1.0.0/24 --token-auth-file=tokens.csv
            --service-account-issuer=test --service-account-key-file=accounts.key
            --service-account-signing-key-file=accounts.key""")
        self("config set-cluster test --server=https://127.0.0.1:6443 --certificate-authority=certs/apiserver.crt")
        self(f"config set-credentials admin --token={token}")
        self("config set-context test --cluster=test --user=admin --namespace=latentd")
        self("config use-context test")
        wait_until(lambda: self("get --raw /readyz", status=None).returncode == 0, 0.5)
        self.start("kube-controller-manager --kubeconfig=kubeconfig --leader-elect=false --secure-port=0")

    def start(self, command):
        with open(f"{command.split()[0]}.log", "w") as log:
            process = subprocess.Popen([*self.host.enter, *command.split()], stdout=log, stderr=log)
        self.network.callback(process.wait)
        self.network.callback(process.kill)

    def __call__(self, arguments, *more, **options):
        kubectl = [*self.host.enter, "kubectl", "--kubeconfig=kubeconfig", "--warnings-as-errors"]
        return run(*kubectl, *arguments.split(), *more, **options)

    def get(self, what):
        return json.loads(self(f"get {what} -o json"))

    def pods(self, count):
        """By component, once the controllers have made that many and admission has let them in."""
        pods = wait_until(lambda: len(pods := self.get("pods")["items"]) == count and pods, 0.5)
        return {pod["metadata"]["labels"][COMPONENT]: pod for pod in pods}


class Pod(Container):
    """Runs a pod's container with its command, environment, user and volumes. Calling it is `kubectl exec`."""

    def __init__(self, plane, image, pod, host, hosts):
        self.plane, self.pod, name = plane, pod, pod["metadata"]["name"]
        (self.spec,) = pod["spec"]["containers"]
        self.user, self.group = (pod["spec"]["securityContext"][key] for key in ("runAsUser", "runAsGroup"))
        self.environment = dict(entry.split("=", 1) for entry in image.config["Env"])
        self.environment |= {entry["name"]: self.value(entry, host) for entry in self.spec.get("env", [])}
        options = [f"--setenv={key}={value}" for key, value in self.environment.items()]
        for mount in self.spec["volumeMounts"]:
            (image / mount["mountPath"].lstrip("/")).mkdir(exist_ok=True)
            options.append(self.mount(mount))
        options += [f"--user={self.user}", f"--chdir={image.config['WorkingDir']}", f"--bind-ro={hosts}:/etc/hosts"]
        options += ["--read-only", "--no-new-privileges=yes", "--", *map(self.expand, self.spec["command"])]
        super().__init__(plane.network, host, name, image.folder, *options)
        plane.network.callback(lambda: print(self.log.read_text()))

    def expand(self, text):
        return re.sub(r"\$\((\w+)\)", lambda match: self.environment[match[1]], text)

    def value(self, entry, host):
        if field := entry["valueFrom"].get("fieldRef"):
            labels = {f"metadata.labels['{key}']": value for key, value in self.pod["metadata"]["labels"].items()}
            return (labels | {"status.podIP": host.address})[field["fieldPath"]]
        kind, resource = entry["valueFrom"]["resourceFieldRef"]["resource"].split(".")
        return self.spec["resources"][kind][resource]

    def mount(self, mount):
        (volume,) = (volume for volume in self.pod["spec"]["volumes"] if volume["name"] == mount["name"])
        folder = Path(f"{self.pod['metadata']['name']}-{volume['name']}").absolute()
        folder.mkdir(exist_ok=True)
        os.chown(folder, 0, self.pod["spec"]["securityContext"]["fsGroup"])
        folder.chmod(0o2777 if "emptyDir" in volume else 0o2775)
        if secret := volume.get("secret"):
            for name, data in self.plane.get(f"secret {secret['secretName']}")["data"].items():
                (folder / name).write_bytes(base64.b64decode(data))
                (folder / name).chmod(secret["defaultMode"])
        return f"--bind{'-ro' if mount.get('readOnly') else ''}={folder}:{mount['mountPath']}"

    def execute(self, *command, **options):
        return self.enter(f"--setuid={self.user}", f"--setgid={self.group}", *command, env=self.environment, **options)

    def __call__(self, script, **options):
        return self.execute("sh", "-ec", script, **options)

    def passes(self, probe):
        return self.execute(*self.spec[f"{probe}Probe"]["exec"]["command"], status=None).returncode == 0


@pytest.fixture
def plane():
    need("etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "openssl")
    need_namespaces()
    with Network() as network:
        plane = ControlPlane(network)
        plane("apply --validate=strict -k", FOLDER)
        yield plane


@pytest.fixture
def image(debian, tmp_path):
    """The Containerfile's, on the minimal root in place of a registry's base image."""
    need("buildah")
    store = tmp_path / "images"

    def buildah(*arguments):
        storage = [f"--root={store}/root", f"--runroot={store}/run", "--storage-driver=vfs"]
        return run("buildah", *storage, *arguments, timeout=INSTALLING).strip()

    try:
        base = buildah("from", "scratch")
        buildah("add", base, debian.folder, "/")
        buildah("config", "--env", f"PATH={PATH}", base)
        buildah("commit", "--rm", base, "base")
        options = ["--isolation=chroot", "--pull-never", "--build-arg=BASE=localhost/base", "--tag=latentd"]
        buildah("build", *options, "--file", FOLDER / "Containerfile", SOURCE)
        image = Root(Path(buildah("mount", buildah("from", "--pull-never", "latentd"))))
        image.config = json.loads(buildah("inspect", "--type=image", "latentd"))["OCIv1"]["config"]
        yield image
    finally:
        shutil.rmtree(store)


def test_the_controllers_make_pods_that_the_restricted_standard_admits(plane):
    assert sorted(plane.pods(5)) == ["coordinator", *ROLES]
    assert "violates PodSecurity" in plane("run unrestricted --image=latentd", status=1)
    assert [claim["metadata"]["name"] for claim in plane.get("pvc")["items"]] == ["data-latentd-0"]
    selector = ",".join(map("=".join, plane.get("service latentd")["spec"]["selector"].items()))
    assert plane(f"get pods -o name -l {selector}") == "pod/latentd-0\n"

    plane("scale deployment latentd-head --replicas=3")
    plane("apply -k", FOLDER)
    assert plane.get("deployment latentd-head")["spec"]["replicas"] == 3
    plane.pods(7)


def test_the_pods_draw_together_and_their_probes_tell_the_truth(image, plane, picture, tiny, tmp_path):
    pods, host, hosts = plane.pods(5), plane.network.host(), tmp_path / "hosts"
    hosts.write_text(f"127.0.0.1 localhost\n{host.address} latentd\n")
    coordinator = Pod(plane, image, pods["coordinator"], host, hosts)
    wait_until(lambda: coordinator.passes("startup"), 0.2)
    invitation = coordinator("latent invite node pods --url --host latentd")
    plane("create secret generic latentd-invitation --from-file=invitation=/dev/stdin", input=invitation)
    nodes = [Pod(plane, image, pods[role], plane.network.host(), hosts) for role in ROLES]
    wait_until(lambda: all(node.passes("readiness") for node in nodes), 0.2)
    places = {worker["role"]: worker["node"] for worker in coordinator.json("latent workers")}
    assert places == {role: pods[role]["metadata"]["name"] for role in ROLES}
    assert all(pod.passes("liveness") for pod in [coordinator, *nodes])

    with hub_on(host, "some-one/fox", tiny) as hub:
        coordinator(f"HF_ENDPOINT={hub.url} latent pull some-one/fox")
    server = coordinator("latent invite client me --url --host 127.0.0.1").strip()
    coordinator(f"LATENT_SERVER={server} latent imagine x -m fox {' '.join(SMALL)} -o fox.png")
    assert all(node("find /data/state/fetched -name model.safetensors") for node in nodes[:3])

    coordinator("latent pause")
    job = coordinator(f"latent submit {PICTURE}").strip()
    assert coordinator.stop() == 0
    wait_until(lambda: not any(node.passes("readiness") for node in nodes), 0.2)
    assert all(node.passes("liveness") for node in nodes)

    # Its successor has the volume, and another address.
    host = plane.network.host()
    hosts.write_text(f"127.0.0.1 localhost\n{host.address} latentd\n")
    coordinator = Pod(plane, image, pods["coordinator"], host, hosts)
    wait_until(lambda: coordinator.passes("startup"), 0.2)
    coordinator(f"latent resume; latent wait {job}; latent get {job} -o /data/out.png")
    assert Path("latentd-0-data/out.png").read_bytes() == picture

    with nodes[0].frozen():
        wait_until(lambda: not nodes[0].passes("liveness"), 0.5)
    assert [node.stop() for node in nodes] == [0] * len(nodes)
