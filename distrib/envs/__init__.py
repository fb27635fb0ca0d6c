"""Finding, checking and adapting a user's environment."""
