"""The checks of `opm validate`, with a file and a line for each violation. Start at `report`."""
