"""Problems, the trajectories generated for them, and the probe banks read off those trajectories."""
