# The four flows on a process work pool. Its workers need shardmill installed, and no copy of the source.
#
#   prefect work-pool create shardmill --type process
#   prefect --no-prompt deploy --all --prefect-file deployments/prefect.yaml
#   SHARDMILL_WORK_DIR=/srv/data prefect worker start --pool shardmill
name: shardmill

# Relative paths in a run's options start from this folder. Set the variable for the worker, or when deploying.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $SHARDMILL_WORK_DIR }}"

deployments:
  - name: pool
    entrypoint: flows.tlm.tlm
    work_pool: &pool
      name: shardmill
  - name: pool
    entrypoint: flows.atoms.atoms
    work_pool: *pool
  - name: pool
    entrypoint: flows.corpus.corpus
    work_pool: *pool
  - name: pool
    entrypoint: flows.asm.asm
    work_pool: *pool
