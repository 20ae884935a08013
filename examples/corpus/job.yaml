input: examples/corpus/documents.jsonl
output: demo-output/corpus
tokenizer: openai-community/gpt2
