"""Opening the models that diffusers has saved.

A published model is only a denoiser, a codec and conditioners. `checkpoint` reads its files, `conventions` says what
its scheduler's config means, and each family of models is one small file in `families`.
"""
