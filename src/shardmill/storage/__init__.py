"""Files on any fsspec store: inputs, the cache, and publishing."""
