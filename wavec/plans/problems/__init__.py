"""What each op is asked to compute, checked once for every back end."""
