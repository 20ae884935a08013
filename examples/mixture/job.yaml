# Three sources, mixed by weight, shuffled, and packed into items of at most 128 tokens.
sources:
  notes: examples/corpus/documents.jsonl
  english: examples/tlm/train.en
  german: examples/tlm/train.de
weights: {notes: 0.6, english: 0.2, german: 0.2}
total_tokens: 1500
pack: whole
seq_len: 128
tokenizer: openai-community/gpt2
output: demo-output/mixture
