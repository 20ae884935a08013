train_file: demo-output/labelled/round_*/*.xyz
h5_prefix: demo-output/loop/
r_max: 4.5
compute_statistics: true
E0s: average
valid_fraction: 0.2
