"""Where each record goes in the output, and the exchange that moves it there."""
