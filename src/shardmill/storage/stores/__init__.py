"""What differs from store to store: how a URL is spelt, opened and stamped."""
