"""Four services, each with a database of its own and no coordinator. See README.md."""
