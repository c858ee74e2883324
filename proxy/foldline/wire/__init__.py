"""All that differs between model APIs, as functions from data to data. Nothing here does I/O."""
