"""Signals, images and volumes."""
