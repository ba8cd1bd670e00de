#!/bin/sh
# Runs a latentd node as a Slurm job:
#     sbatch [SBATCH OPTIONS] latentd-node.sbatch INVITATION_FILE [LATENTD OPTIONS]
#
#SBATCH --job-name=latentd
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Ten minutes before the time limit, the node stops taking jobs.
#SBATCH --signal=B:USR1@600
set -eu

# Other users can read a job's command line, so the URL itself will not do.
if [ ! -f "${1-}" ]; then
    echo "The first argument must be a file that holds what 'latent invite node --url' printed." >&2
    exit 2
fi

# Unless the cluster confines jobs, the node would take the whole machine for its own.
export LATENT_THREADS="$SLURM_CPUS_ON_NODE"
megabytes=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * SLURM_CPUS_ON_NODE))}
[ "$megabytes" -eq 0 ] || export LATENT_MEMORY="$((megabytes * 9 / 10)) MiB"

latentd --name "$SLURMD_NODENAME-$SLURM_JOB_ID" --join "$@" &
node=$!
trap 'kill -USR1 $node 2>/dev/null' USR1
trap 'kill -TERM $node 2>/dev/null' TERM
trap 'kill -HUP $node 2>/dev/null' HUP
# By default only a job's steps hear that its grace time has begun, so one listens.
srun --quiet --overlap --ntasks=1 --job-name=notice sh -c "trap 'kill -USR1 $$ 2>/dev/null' TERM; sleep infinity & wait" &

set +e
while :; do
    wait $node # or until a signal comes
    status=$?
    kill -0 $node 2>/dev/null || break
done

# To Slurm, a job that ends within its grace time is complete, and is not run again.
case $(squeue --noheader --jobs "$SLURM_JOB_ID" --states running --Format PreemptTime) in
*[0-9]*) scontrol requeue "$SLURM_JOB_ID" ;;
esac
exit "$status"
