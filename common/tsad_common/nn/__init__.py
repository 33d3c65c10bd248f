"""What networks share: starting weights, and the calling of any encoder."""
