# emfs fit source.parquet target.parquet --label y -o /scratch/me/run --cluster cluster.yaml
#
# Each job runs `cores` workers of one thread, which share its `memory`.
cores: 16
memory: 64GB
walltime: "02:00:00"
n_workers: 64               # in all, so four jobs; --workers overrides it
interface: ib0              # the network between this host and the compute nodes
log_directory: slurm-logs

# queue: normal
# account: my-project
# local_directory: $TMPDIR
# job_script_prologue:
#   - module load python
# job_extra_directives:
#   - --constraint=avx512
