input: demo-output/functions
output: demo-output/asm
