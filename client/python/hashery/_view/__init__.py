"""Shows a grid or an occupancy map in Rerun."""
