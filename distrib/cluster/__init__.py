"""Where workers live: on Ray, or in the caller's own process."""
