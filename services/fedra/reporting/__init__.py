"""The results of a run or a simulation, and the HTML page on them."""
