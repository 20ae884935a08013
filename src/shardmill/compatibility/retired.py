"""Released functions that the product no longer needs, as thin adapters over what replaced them."""
