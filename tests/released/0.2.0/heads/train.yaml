name: two
r_max: 3.0
heads:
  first:
    train_file: /data/heads/heads/first/train.xyz
    valid_file: /data/heads/heads/first/val.xyz
    E0s: '{1: -0.5}'
    atomic_numbers: '[1]'
  second:
    train_file: /data/heads/heads/second/train.xyz
    valid_file: /data/heads/heads/second/val.xyz
    E0s: '{1: -0.5}'
    atomic_numbers: '[1]'
