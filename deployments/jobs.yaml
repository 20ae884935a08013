# shardmill serve deployments/jobs.yaml

# Relative paths start from this folder, which is itself relative to this file.
folder: ..

jobs:
  - name: nightly
    flow: tlm
    cron: "30 2 * * *"
    timezone: Europe/Berlin
    options:
      config: examples/tlm/job.yaml
      max_pos: 64

  - name: hourly
    flow: corpus
    cron: "0 * * * *"
    options:
      input: examples/corpus/*.jsonl
      output: demo-output/corpus
      tokenizer: openai-community/gpt2

  # With no cron, a job is a form that is filled in already. examples/atoms/make_structures.py writes its input.
  - name: structures
    flow: atoms
    options:
      config: examples/atoms/job.yaml
