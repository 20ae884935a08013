input_src: examples/tlm/train.en
input_trg: examples/tlm/train.de
output: demo-output/tlm
max_pos: 128
