name: two
r_max: 3.0
E0s: average
heads:
  first: {train_file: input/train.xyz, valid_file: input/valid.xyz}
  second: {train_file: input/train.xyz, valid_file: input/valid.xyz, E0s: "{1: -0.5}"}
