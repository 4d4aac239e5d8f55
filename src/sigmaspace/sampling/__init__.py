"""The sampling engine: seed -> prior -> guided denoiser -> solver -> codec. Start reading at `job`."""
