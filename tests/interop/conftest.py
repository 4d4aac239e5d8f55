"""Tiny pipelines of random weights, each with the arguments that stand in for a prompt."""

import diffusers
import pytest
import torch

TEXT = 8
BETAS = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear", "steps_offset": 1}
SMALL = {"block_out_channels": [8], "layers_per_block": 1, "norm_num_groups": 2}


def vae(**options):
    blocks = {"down_block_types": ["DownEncoderBlock2D"], "up_block_types": ["UpDecoderBlock2D"]}
    return diffusers.AutoencoderKL(latent_channels=4, sample_size=8, **SMALL, **blocks, **options)


def conditional_unet(**options):
    blocks = {"down_block_types": ["CrossAttnDownBlock2D"], "up_block_types": ["CrossAttnUpBlock2D"]}
    return diffusers.UNet2DConditionModel(
        8, cross_attention_dim=TEXT, attention_head_dim=2, **SMALL, **blocks, **options
    )


def without(*names):
    return dict.fromkeys(names)


def embeddings(pooled, negative=True):
    plain = {"prompt_embeds": torch.randn(2, 3, TEXT)} | (
        {"pooled_prompt_embeds": torch.randn(2, TEXT)} if pooled else {}
    )
    return plain | {f"negative_{name}": torch.zeros_like(rows) for name, rows in plain.items() if negative}


def ddpm():
    unet = diffusers.UNet2DModel(8, down_block_types=["DownBlock2D"], up_block_types=["UpBlock2D"], **SMALL)
    return diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()), {"batch_size": 2}


def dit():
    network = diffusers.DiTTransformer2DModel(2, 8, 4, 8, num_layers=1, norm_num_groups=2, sample_size=8)
    return diffusers.DiTPipeline(network, vae(), diffusers.DDIMScheduler()), {"class_labels": [1, 2]}


def sd(cls=diffusers.StableDiffusionPipeline):
    absent = without("text_encoder", "tokenizer", "safety_checker", "feature_extractor")
    parts = {
        "vae": vae(),
        "unet": conditional_unet(),
        "scheduler": diffusers.PNDMScheduler(skip_prk_steps=True, **BETAS),
    }
    return cls(**parts, **absent, requires_safety_checker=False), embeddings(False)


def img2img():
    pipe, asked = sd(diffusers.StableDiffusionImg2ImgPipeline)
    return pipe, asked | {"image": torch.rand(2, 3, 8, 8), "strength": 0.5}


def inpaint():
    pipe, asked = sd(diffusers.StableDiffusionInpaintPipeline)
    return pipe, asked | {"image": torch.rand(2, 3, 8, 8), "mask_image": torch.ones(2, 1, 8, 8).tril()}


def sdxl():
    added = {"addition_time_embed_dim": 2, "projection_class_embeddings_input_dim": 6 * 2 + TEXT}
    unet = conditional_unet(addition_embed_type="text_time", **added)
    absent = without("text_encoder", "text_encoder_2", "tokenizer", "tokenizer_2")
    scheduler = diffusers.EulerDiscreteScheduler(**BETAS)
    return diffusers.StableDiffusionXLPipeline(vae(), unet=unet, scheduler=scheduler, **absent), embeddings(True)


def sd3(cls=diffusers.StableDiffusion3Pipeline):
    text = {"joint_attention_dim": TEXT, "caption_projection_dim": 16, "pooled_projection_dim": TEXT}
    network = diffusers.SD3Transformer2DModel(8, 2, 4, 1, 8, 2, out_channels=4, **text)
    absent = without(*(part + end for part in ("text_encoder", "tokenizer") for end in ("", "_2", "_3")))
    return cls(
        network, diffusers.FlowMatchEulerDiscreteScheduler(shift=3), vae(shift_factor=0.1), **absent
    ), embeddings(True)


def sd3_img2img():
    pipe, asked = sd3(diffusers.StableDiffusion3Img2ImgPipeline)
    return pipe, asked | {"image": torch.rand(2, 3, 8, 8), "strength": 0.5}


def flux():
    text = {"joint_attention_dim": TEXT, "pooled_projection_dim": TEXT, "axes_dims_rope": (2, 2, 4)}
    network = diffusers.FluxTransformer2DModel(1, 16, None, 1, 1, 8, 2, **text)
    absent = without("text_encoder", "text_encoder_2", "tokenizer", "tokenizer_2")
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True)
    pipe = diffusers.FluxPipeline(scheduler, vae(shift_factor=0.1), transformer=network, **absent)
    return pipe, embeddings(True, negative=False) | {"height": 8, "width": 8}


@pytest.fixture
def pipeline():
    """Builds the named pipeline, and a function that runs it from fixed noise."""

    def build(name):
        torch.manual_seed(0)
        pipe, asked = globals()[name]()
        pipe.set_progress_bar_config(disable=True)
        for part in pipe.components.values():
            if isinstance(part, torch.nn.Module):
                part.eval()

        def draw(steps, **options):
            fixed = {"generator": torch.Generator().manual_seed(1), "output_type": "np"}
            return torch.as_tensor(pipe(num_inference_steps=steps, **(fixed | asked | options)).images)

        return pipe, draw, asked

    return build
