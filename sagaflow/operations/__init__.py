"""What a person on call does with runs."""
