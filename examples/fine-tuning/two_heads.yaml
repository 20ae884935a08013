name: tuned
work_dir: demo-output/models
foundation_model: demo-output/models/base.model
multiheads_finetuning: false
r_max: 3.5
valid_fraction: 0.2
heads:
  emt:
    train_file: demo-output/levels/emt.xyz
    E0s: foundation
  morse:
    train_file: demo-output/levels/morse.xyz
    test_file: demo-output/levels/morse_test.xyz
    energy_key: morse_energy
    forces_key: morse_forces
batch_size: 4
max_num_epochs: 1
device: cpu
plot: false
