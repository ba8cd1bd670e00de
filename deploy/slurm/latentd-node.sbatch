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
# Ten minutes before the limit the node stops taking jobs. B: keeps the signal from its workers.
#SBATCH --signal=B:USR1@600
set -eu

# Other users can read a job's command line, so the URL itself will not do.
if [ ! -f "${1-}" ]; then
    echo "The first argument must be a file that holds what 'latent invite node --url' printed." >&2
    exit 2
fi

# Without CPU binding, the affinity mask has all the machine's cores.
export LATENT_THREADS="$SLURM_CPUS_ON_NODE"

# In the shell's place, it gets Slurm's signals itself.
exec latentd --name "$SLURMD_NODENAME-$SLURM_JOB_ID" --join "$@"
