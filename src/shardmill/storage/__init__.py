"""Files on any fsspec store: finding the inputs, the stage cache, and publishing."""
