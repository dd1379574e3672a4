"""Optional parts for frameworks and clients."""
