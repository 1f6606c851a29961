"""Many runs: study files, sweeps and their engines, status, and reports."""
