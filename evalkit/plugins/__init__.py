"""The calls by which other code adds to evalkit, and what turns its plain functions into evalkit's own kinds."""
