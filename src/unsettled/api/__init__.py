"""Every command as a function of the configuration. The command line adds only parsing and printing."""
