# A tiny model that stands in for a foundation model.
name: base
work_dir: demo-output/models
train_file: demo-output/levels/emt.xyz
valid_fraction: 0.2
E0s: average
r_max: 3.5
hidden_irreps: 4x0e
interaction_first: RealAgnosticResidualInteractionBlock
max_ell: 1
correlation: 2
batch_size: 4
max_num_epochs: 1
device: cpu
plot: false
