"""Flow maps and couplings, which let a flow take few steps. Each method is one file."""
