"""The one pipeline that every API's turns go through: load, fit, forward, save. Start at `pipeline`."""
