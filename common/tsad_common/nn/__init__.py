"""What networks share: starting weights and recurrent layers."""
