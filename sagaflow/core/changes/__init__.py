"""What each kind of news does to a run, worked out as data for the writer to commit."""
