"""The asm flow: its plan, the assembly tokenizer, the dictionaries and its summary."""
