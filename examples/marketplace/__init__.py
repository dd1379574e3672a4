"""One order from several sellers, paid through either of two gateways."""
