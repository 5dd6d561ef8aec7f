"""The command line: parsing and printing only. Handlers import what is heavy when they run."""
