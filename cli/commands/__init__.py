"""One module per command. Each imports the library only when called, so that --help stays fast."""
