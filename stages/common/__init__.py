"""What several stages share: params, command-line options, the process pool and loaders."""
