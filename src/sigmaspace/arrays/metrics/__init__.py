"""The measures of signals, images and volumes."""
