"""`shardmill serve`: deployments, the server behind the UI, and the process that starts their runs."""
