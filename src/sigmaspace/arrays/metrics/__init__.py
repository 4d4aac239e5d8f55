"""The pretrained features that pictures are compared in."""
