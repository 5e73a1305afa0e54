"""The stages of the default defence. Each scores every update and gives a reason for what it does."""
