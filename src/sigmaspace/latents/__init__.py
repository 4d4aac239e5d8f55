"""Latent diffusion: a pretrained autoencoder as the codec."""
