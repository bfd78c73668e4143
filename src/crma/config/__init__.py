"""The options, the limits and the plugins. Nothing here imports a heavy library."""
