"""What all training shares: a run's folder, the loop, devices and stored weights."""
