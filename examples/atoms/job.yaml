train_file: demo-output/structures/train.xyz
test_file: demo-output/structures/test.xyz
h5_prefix: demo-output/atoms/
r_max: 4.5
compute_statistics: true
