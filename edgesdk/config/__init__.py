"""The config file: a module for each section, `settings.Config` for the whole, and `loading` to read it."""
