"""Jobs: why they wait, and running them as turns, in live sessions or as actions."""
