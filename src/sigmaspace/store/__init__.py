"""Every file that sigmaspace saves, and the migrations of older formats."""
