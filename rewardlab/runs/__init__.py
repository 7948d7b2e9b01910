"""What all training shares: its settings, a run's folder, the loop, devices and processes."""
