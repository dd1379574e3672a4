"""What each release stored, frozen by its own code, and the tests that upgrade and finish it."""
