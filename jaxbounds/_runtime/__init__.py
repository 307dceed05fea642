"""Where and how work runs: back ends, devices, hosts, threads, memory and random bits."""
