"""An image, decoded and encoded again, so that the API cannot reject it."""

import base64
import io
from typing import BinaryIO

from PIL import Image, ImageOps

from arc._tools.documents.kinds import IMAGE
from arc._tools.documents.limits import MAX_IMAGE_BYTES, MAX_PIXELS, MAX_SIDE, UnreadableError


def fitted(file: BinaryIO) -> dict[str, str]:
    Image.MAX_IMAGE_PIXELS = None  # checked below, with a clearer message
    source = Image.open(file, formats=("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF"))
    width, height = source.size
    if width * height > MAX_PIXELS:
        raise UnreadableError(
            f"is {width}x{height}, over the limit of {MAX_PIXELS // 10**6} million pixels. "
            "Shrink or crop it with a program, in Bash."
        )
    text = f"{source.format} image, {width}x{height}"
    if (frames := getattr(source, "n_frames", 1)) > 1:
        text += f", the first of {frames} frames"
    is_photo = source.format in ("JPEG", "MPO")
    source.draft(None, (MAX_SIDE, MAX_SIDE))
    ImageOps.exif_transpose(source, in_place=True)
    image = _as_rgb(source)

    side = MAX_SIDE
    while True:
        image.thumbnail((side, side))
        for form in ("jpeg",) if is_photo else ("png", "jpeg"):
            data = io.BytesIO()
            image.save(data, form, quality=85)
            if data.tell() <= MAX_IMAGE_BYTES:
                if image.size != (width, height):
                    text += f", shown at {image.width}x{image.height}"
                return {
                    "kind": IMAGE,
                    "text": f"[{text}.]",
                    "media_type": f"image/{form}",
                    "image": base64.b64encode(data.getvalue()).decode(),
                }
        side = max(image.size) * 3 // 4


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # converting would clip deep greys to white
        image = image.convert("F")
        brightest = image.getextrema()[1]
        scale = 255 / brightest if isinstance(brightest, float) and brightest > 0 else 1
        image = image.point(lambda value: value * scale)
    flat = Image.new("RGB", image.size, "white")  # new, so it carries no metadata
    if image.has_transparency_data:
        image = image.convert("RGBA")
        flat.paste(image, mask=image)
    else:
        flat.paste(image.convert("RGB"))
    return flat
