"""Tiny pipelines of random weights, each with the arguments that stand in for a prompt."""

from types import SimpleNamespace

import diffusers
import pytest
import torch

TEXT = 8
BETAS = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear", "steps_offset": 1}
FLOW = {"prediction_type": "flow_prediction", "use_flow_sigmas": True}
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


def ddim():
    pipe, asked = ddpm()
    return diffusers.DDIMPipeline(pipe.unet, diffusers.DDIMScheduler()), asked


def dit():
    network = diffusers.DiTTransformer2DModel(2, 8, 4, 8, num_layers=1, norm_num_groups=2, sample_size=8)
    return diffusers.DiTPipeline(network, vae(), diffusers.DDIMScheduler()), {"class_labels": [1, 2]}


def pipeline_class(name):
    """Looked up late, since importing a pipeline is slow, and makes transformers log its wish for torchvision."""
    return getattr(diffusers, name)


def sd(name="StableDiffusionPipeline"):
    absent = without("text_encoder", "tokenizer", "safety_checker", "feature_extractor")
    parts = {
        "vae": vae(),
        "unet": conditional_unet(),
        "scheduler": diffusers.PNDMScheduler(skip_prk_steps=True, **BETAS),
    }
    return pipeline_class(name)(**parts, **absent, requires_safety_checker=False), embeddings(False)


def img2img():
    pipe, asked = sd("StableDiffusionImg2ImgPipeline")
    return pipe, asked | {"image": torch.rand(2, 3, 8, 8), "strength": 0.5}


def inpaint():
    pipe, asked = sd("StableDiffusionInpaintPipeline")
    return pipe, asked | {"image": torch.rand(2, 3, 8, 8), "mask_image": torch.ones(2, 1, 8, 8).tril()}


def panorama():
    pipe, asked = sd("StableDiffusionPanoramaPipeline")
    pipe.get_views = lambda *_, **__: [(0, 8, 0, 8), (0, 8, 4, 12), (0, 8, 8, 16)]  # its own are 64 latents wide
    return pipe, asked | {"height": 8, "width": 16}


def sdxl(name="StableDiffusionXLPipeline", spacing="leading"):
    added = {"addition_time_embed_dim": 2, "projection_class_embeddings_input_dim": 6 * 2 + TEXT}
    unet = conditional_unet(addition_embed_type="text_time", **added)
    absent = without("text_encoder", "text_encoder_2", "tokenizer", "tokenizer_2")
    scheduler = diffusers.EulerDiscreteScheduler(timestep_spacing=spacing, **BETAS)
    return pipeline_class(name)(vae(), unet=unet, scheduler=scheduler, **absent), embeddings(True)


def turbo():
    pipe, asked = sdxl(spacing="trailing")
    return pipe, asked | {"guidance_scale": 0.0}


def refiner():
    return sdxl("StableDiffusionXLImg2ImgPipeline")


def sd3(name="StableDiffusion3Pipeline"):
    text = {"joint_attention_dim": TEXT, "caption_projection_dim": 16, "pooled_projection_dim": TEXT}
    network = diffusers.SD3Transformer2DModel(8, 2, 4, 1, 8, 2, out_channels=4, **text)
    absent = without(*(part + end for part in ("text_encoder", "tokenizer") for end in ("", "_2", "_3")))
    return pipeline_class(name)(
        network, diffusers.FlowMatchEulerDiscreteScheduler(shift=3), vae(shift_factor=0.1), **absent
    ), embeddings(True)


def sd3_img2img():
    pipe, asked = sd3("StableDiffusion3Img2ImgPipeline")
    return pipe, asked | {"image": torch.rand(2, 3, 8, 8), "strength": 0.5}


def flux(name="FluxPipeline"):
    text = {"joint_attention_dim": TEXT, "pooled_projection_dim": TEXT, "axes_dims_rope": (2, 2, 4)}
    network = diffusers.FluxTransformer2DModel(1, 16, None, 1, 1, 8, 2, **text)
    absent = without("text_encoder", "text_encoder_2", "tokenizer", "tokenizer_2")
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True)
    pipe = pipeline_class(name)(scheduler, vae(shift_factor=0.1), transformer=network, **absent)
    return pipe, embeddings(True, negative=False) | {"height": 8, "width": 8}


def flux_img2img():
    pipe, asked = flux("FluxImg2ImgPipeline")
    return pipe, asked | {"image": torch.rand(2, 3, 8, 8), "strength": 0.5}


def transformer_pipeline(cls, network, scheduler, side):
    """These are run without a VAE, and so return latents."""
    pipe = cls(transformer=network, scheduler=scheduler, **without("vae", "text_encoder", "tokenizer"))
    return pipe, embeddings(False) | {"height": side, "width": side, "output_type": "latent"}


def masked(pipe, asked):
    masks = dict.fromkeys(("prompt_attention_mask", "negative_prompt_attention_mask"), torch.ones(2, 3))
    return pipe, asked | masks | {"negative_prompt": None, "use_resolution_binning": False}


def pixart():
    text = {"cross_attention_dim": 16, "caption_channels": TEXT}
    network = diffusers.PixArtTransformer2DModel(2, 8, num_layers=1, sample_size=4, **text)
    scheduler = diffusers.DPMSolverMultistepScheduler(solver_order=1)
    return masked(*transformer_pipeline(diffusers.PixArtAlphaPipeline, network, scheduler, 32))


def sana():
    network = diffusers.SanaTransformer2DModel(4, 4, 2, 4, 1, 2, 4, 8, TEXT, sample_size=4)
    scheduler = diffusers.DPMSolverMultistepScheduler(solver_order=1, flow_shift=3.0, **FLOW)
    return masked(*transformer_pipeline(diffusers.SanaPipeline, network, scheduler, 128))


def wan():
    network = diffusers.WanTransformer3DModel((1, 2, 2), 2, 12, 4, 4, TEXT, 8, 8, 1, rope_max_seq_len=8)
    scheduler = diffusers.UniPCMultistepScheduler(solver_order=1, disable_corrector=[*range(9)], flow_shift=5.0, **FLOW)
    pipe, asked = transformer_pipeline(diffusers.WanPipeline, network, scheduler, 32)
    return pipe, asked | {"num_frames": 5}


def cogview4():
    network = diffusers.CogView4Transformer2DModel(2, 4, 4, 1, 4, 2, TEXT, 8, 4, sample_size=4)
    shifts = {"base_shift": 1.0, "max_shift": 8.0, "time_shift_type": "linear"}
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True, **shifts)
    return transformer_pipeline(diffusers.CogView4Pipeline, network, scheduler, 32)


class ImageEncoder(torch.nn.Linear):
    device, dtype = torch.device("cpu"), torch.float32

    def forward(self, images):
        return SimpleNamespace(image_embeds=super().forward(images.mean((2, 3))))


def svd():
    blocks = [["CrossAttnDownBlockSpatioTemporal"], ["CrossAttnUpBlockSpatioTemporal"]]
    unet = diffusers.UNetSpatioTemporalConditionModel(4, 8, 4, *blocks, [32], 2, 6, 1, TEXT, 1, 2, 2)
    levels = {"sigma_min": 0.002, "sigma_max": 700.0, "use_karras_sigmas": True, "timestep_spacing": "leading"}
    scheduler = diffusers.EulerDiscreteScheduler(
        prediction_type="v_prediction", timestep_type="continuous", **levels, **BETAS
    )
    pipe = diffusers.StableVideoDiffusionPipeline(vae(), None, unet, scheduler, None)
    pipe.image_encoder = ImageEncoder(3, TEXT)
    pipe.feature_extractor = lambda images, **_: SimpleNamespace(pixel_values=images)
    return pipe, {"image": torch.rand(1, 3, 4, 4), "height": 8, "width": 8, "output_type": "latent"}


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
            return torch.as_tensor(pipe(num_inference_steps=steps, **(fixed | asked | options))[0])

        return pipe, draw, asked

    return build


@pytest.fixture
def short_teachers(monkeypatch):
    """For tests of what happens round a tuning, to which its quality does not matter."""
    monkeypatch.setattr("sigmaspace.tuning.teachers.TEACHER_STEPS", 5)
