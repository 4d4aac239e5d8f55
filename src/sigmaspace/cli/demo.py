from importlib.resources import files
from pathlib import Path
from typing import Annotated

from sigmaspace.cli.flags import flag
from sigmaspace.errors import printable

CLOTHES = ("T-shirt", "trousers", "pullover", "dress", "coat", "sandal", "shirt", "trainer", "bag", "boot")
ROWS = 6


def demo(
    out: Annotated[Path, flag("The folder for the run and its picture. Default: demo.")] = Path("demo"),
    minutes: Annotated[float, flag("How long to train. Default: 1.")] = 1.0,
    overwrite: Annotated[bool, flag("Replace an earlier demo in the same place.", None, "--overwrite")] = False,
) -> None:
    """Train for a minute on the clothes that come with sigmaspace, and draw new ones."""
    from sigmaspace.api.train import train
    from sigmaspace.arrays.formats.array_files import read_array
    from sigmaspace.arrays.pictures import contact_sheet
    from sigmaspace.files import RUN_FILE, atomic, not_ours
    from sigmaspace.files.outputs import owned_file
    from sigmaspace.files.png_mark import write_marked_png

    folder = Path(str(files("sigmaspace") / "fashion"))
    labels = [CLOTHES[index] for index in read_array(folder / "labels-idx1-ubyte.gz")]
    print(f"The data is {len(labels):,} images of Fashion-MNIST, by Zalando SE, under the MIT licence.", flush=True)
    picture = out / "samples.png"
    if picture.exists() and not (out / RUN_FILE).exists():
        raise not_ours(picture)
    model = train(folder / "images-idx3-ubyte.gz", out, labels=labels, minutes=minutes, overwrite=overwrite)
    if overwrite or not picture.exists():
        with owned_file(picture, overwrite, model.inputs), atomic(picture) as file:
            samples = model.sample(ROWS * len(CLOTHES), label=ROWS * CLOTHES, guidance=2, seed=0)
            write_marked_png(contact_sheet(samples.numpy()[..., None], columns=len(CLOTHES)), file)
    print(f"Open {printable(picture)}. Its columns are: {', '.join(CLOTHES)}.")
