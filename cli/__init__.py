"""The evalkit command line: parses arguments, calls the library and renders what it returns."""
