"""Text from and for people: ids, times, URLs, shell commands and errors."""
