"""Brings alerts from PostgreSQL to the people and programs that want them."""
