"""The benchmark harness: each plan of each workload is checked, timed, and written up."""
