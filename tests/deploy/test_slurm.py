"""The batch script, under a real Slurm of one machine, which is also the coordinator."""

import pytest
from machines import PICTURE, SLOW_PICTURE

from harness import wait_until

pytestmark = pytest.mark.deploy

SBATCH = "sbatch --parsable --cpus-per-task=2 --mem=2G"
SCRIPT = "/usr/share/latentd/latentd-node.sbatch"
USER_SIGNAL = "SlurmctldParameters=preempt_send_user_signal"
SETTINGS = """
ClusterName=test
SlurmctldHost=one
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
SlurmdParameters=config_overrides
{more}
SchedulerParameters=sched_interval=1,batch_sched_delay=0
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=one CPUs=2 RealMemory=4096
PartitionName=spare Nodes=one Default=YES PriorityTier=1 GraceTime={grace}
PartitionName=urgent Nodes=one PriorityTier=2 PreemptMode=OFF
"""


class Cluster:
    """Calling it runs a script as alice."""

    def __init__(self, machine, grace=0, more=""):
        self.machine = machine
        machine.configure("listen = 7447\nroles = none\n")
        (machine.root / "etc/slurm/slurm.conf").write_text(SETTINGS.format(grace=grace, more=more))
        machine("""systemctl restart latentd; systemctl start munge slurmctld slurmd
            latent invite node slurm --url --host one | install -o alice -m 600 /dev/stdin /home/alice/invitation""")
        wait_until(lambda: machine("sinfo -h -o %T", status=None).stdout == "idle\n", 0.2)
        machine.on_close(lambda: print(machine("tail -n 50 /home/alice/*.out", status=None).stdout))

    def __call__(self, script, **options):
        return self.machine(script, user="alice", **options).strip()

    def start_node(self):
        allocation = self(f"echo 'lease = 10 min' >patient.conf; {SBATCH} {SCRIPT} invitation --config patient.conf")
        wait_until(lambda: self.machine.succeeds("pgrep -fx 'sleep infinity'"), 0.2)  # the step that listens
        wait_until(lambda: self.node(allocation), 0.2)
        return allocation

    def node(self, allocation):
        return next((node for node in self.machine.json("latent nodes") if node["name"] == f"one-{allocation}"), None)

    def show(self, allocation, name):
        return self(f"squeue -h --states=all -j {allocation} -O {name}")

    def job(self, job):
        return self.machine.json(f"latent jobs {job}")[0]

    def hold_a_job(self):
        """It is in flight until the head worker gets SIGCONT."""
        job = self(f"latent submit {SLOW_PICTURE}")
        wait_until(lambda: self.job(job)["progress"] > 0.1)
        (head,) = (worker["pid"] for worker in self.machine.json("latent workers") if worker["role"] == "head")
        self(f"kill -STOP {head}")
        assert self.job(job)["state"] == "running"
        return job, head

    def preempt(self):
        return self(f"{SBATCH} --partition=urgent --wrap 'sleep infinity'")

    def give_back(self, urgent, allocation):
        wait_until(lambda: self.show(urgent, "State") == "RUNNING", 0.2)
        assert self.show(allocation, "State") == "PENDING"
        # Slurm holds a requeued job for two minutes, and refuses one that starts in the second in which it ended.
        self.machine(f"scancel {urgent}; scontrol update JobId={allocation} StartTime=now+3")


def test_a_node_serves_with_its_allocation_s_share_and_the_given_options(boot, picture):
    cluster = Cluster(boot("one"))
    first = cluster(f"{SBATCH} --cpus-per-task=1 {SCRIPT} invitation --roles text,vision")
    second = cluster(f"{SBATCH} --cpus-per-task=1 --mem=1000M {SCRIPT} invitation --roles head,vae")
    assert cluster.machine.result(cluster(f"latent submit {PICTURE}")) == picture
    places = {worker["role"]: worker["node"] for worker in cluster.machine.json("latent workers")}
    assert (places["text"], places["head"]) == (f"one-{first}", f"one-{second}")
    assert (cluster.node(second)["threads"], cluster.node(second)["memory_limit"]) == (1, 900 << 20)

    cluster(f"scancel {first} {second}")
    wait_until(lambda: not cluster("squeue -h"), 0.2)
    assert not cluster.machine.succeeds("pgrep -u alice latent")


def test_an_array_of_nodes_shares_a_cache_and_heeds_signals_and_a_revocation(boot, picture):
    cluster = Cluster(boot("one"))
    cluster.machine("""cp -r /usr/share/latentd/starter /var/lib/latentd/models/mine
        printf ' ' >>/var/lib/latentd/models/mine/tokenizer.json""")
    cluster(f"touch node.conf; {SBATCH} --array=1-2 --cpus-per-task=1 {SCRIPT} invitation --config node.conf")
    wait_until(lambda: len(cluster.machine.json("latent workers")) == 8, 0.2)
    cluster("latent wait $(latent submit 'a red circle' -m mine --count 8)")
    assert len(cluster("find .cache/latentd/fetched -name model.safetensors").split()) == 1

    first, second = cluster("squeue -h -o %i").split()
    cluster(f"printf '[workers]\\nhead = 2' >node.conf; scancel --batch --signal=HUP {first}")
    wait_until(lambda: len(cluster.machine.json("latent workers")) == 9, 0.2)
    cluster(f"scancel --batch --signal=USR1 {first}")
    wait_until(lambda: cluster.show(first, "State") == "COMPLETED", 0.2)
    assert cluster.machine.draw() == picture

    cluster.machine("latent revoke slurm")
    wait_until(lambda: cluster.show(second, "State") == "FAILED", 0.2)
    assert "ExitCode=2:0" in cluster(f"scontrol show job {second}")


def test_a_node_leaves_ahead_of_its_time_limit(boot):
    cluster = Cluster(boot("one"))
    allocation = cluster.start_node()
    cluster(f"scontrol update JobId={allocation} TimeLimit=9")
    wait_until(lambda: cluster.show(allocation, "State") == "COMPLETED", 0.5)


def test_a_url_in_place_of_a_file_is_refused(boot):
    cluster = Cluster(boot("one"))
    cluster(f"{SBATCH} --wait --output=refused.out {SCRIPT} latent://one:7447/key", status=2)
    assert "must be a file" in cluster("cat refused.out")


@pytest.mark.parametrize("more", [USER_SIGNAL, ""], ids=["user-signal", "default"])
def test_a_preempted_node_finishes_its_job_in_the_grace_time_and_comes_back(boot, picture, slow_picture, more):
    cluster = Cluster(boot("one"), grace=300, more=more)
    allocation = cluster.start_node()
    job, head = cluster.hold_a_job()
    urgent = cluster.preempt()
    wait_until(lambda: cluster.node(allocation)["state"] == "draining", 0.2)
    later = cluster(f"latent submit {PICTURE}")
    cluster(f"kill -CONT {head}")
    assert cluster.machine.result(job) == slow_picture
    assert cluster.job(job)["attempts"] == 1

    assert cluster.job(later)["state"] == "queued"
    cluster.give_back(urgent, allocation)
    assert cluster.machine.result(later) == picture


@pytest.mark.parametrize("grace", [0, 3])
def test_with_too_little_grace_time_the_job_goes_on_when_the_node_is_back(boot, slow_picture, grace):
    cluster = Cluster(boot("one"), grace)
    allocation = cluster.start_node()
    job, _ = cluster.hold_a_job()  # Slurm sends SIGCONT before SIGTERM
    urgent = cluster.preempt()
    wait_until(lambda: not cluster.node(allocation), 0.2)
    assert cluster.job(job)["state"] == "queued"
    assert cluster.job(job)["progress"] > 0
    cluster.give_back(urgent, allocation)
    assert cluster.machine.result(job) == slow_picture
