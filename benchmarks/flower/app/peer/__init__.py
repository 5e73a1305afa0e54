"""The training job as a Flower app. The scripts for `start_server` share its job and its task."""
