"""The stage cache: results that are found by content, and the receipts that vouch for them."""
