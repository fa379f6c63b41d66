"""Who the ranks are, and how the job hears of signals."""
