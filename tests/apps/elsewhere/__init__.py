"""One saga under each framework, whose atomic step uses connections other than its own."""
