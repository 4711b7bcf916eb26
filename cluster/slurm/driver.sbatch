#!/bin/sh
# Runs the driver as a job too, where login nodes may not compute:
#   sbatch driver.sbatch fit source.parquet target.parquet --label y -o run --cluster cluster.yaml
# If it reaches its time limit, submit the same line again: the fit resumes.
#SBATCH --job-name=emfs-driver
#SBATCH --cpus-per-task=2
#SBATCH --mem=8G
#SBATCH --time=24:00:00
#SBATCH --requeue

# The workers' jobs must not inherit this job's size.
unset SLURM_MEM_PER_NODE SLURM_MEM_PER_CPU SLURM_CPUS_PER_TASK

exec emfs "$@"
