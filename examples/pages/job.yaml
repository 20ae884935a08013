input: examples/pages/site
steps: fineweb
# Most of these pages are there to be dropped.
max_dropped: 0.9
output: demo-output/pages
