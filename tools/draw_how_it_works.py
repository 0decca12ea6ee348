"""Draw docs/how-it-works.jpg from a run on the drawn scenes: tools/draw_how_it_works.py RUN NEW_PHOTO"""

import sys
import textwrap
from pathlib import Path

from PIL import Image, ImageDraw

from capdet_d2 import Detector
from capdet_d2.outputs.drawing import INK, Mark, draw_map, draw_marks, sheet
from capdet_d2.outputs.fonts import font_for
from capdet_d2.outputs.training_boxes import read_training_boxes
from capdet_d2.readers import load_photo
from capdet_d2.storage.run_folder import RunFolder

SIDE, TEXT_HEIGHT = 400, 70


def panel(picture: Image.Image, text: str) -> Image.Image:
    whole = Image.new("RGB", (SIDE, picture.height + TEXT_HEIGHT), "white")
    whole.paste(picture)
    ImageDraw.Draw(whole).multiline_text((4, picture.height + 6), textwrap.fill(text, 42), INK, font_for("", 15))
    return whole


def main(run: str, new_photo: str) -> None:
    detector, photos = Detector.load(run), read_training_boxes(RunFolder(run))
    photo = next(photo for photo in photos if len(photo.boxes) == len(photo.labels) == 2)
    pixels, word = load_photo(photo.path), detector.classes[photo.labels[0]]
    marks = [Mark(photo.shares(box), detector.classes[box.label], None, box.label) for box in photo.boxes]
    panels = [
        panel(pixels, f"1. A photo and its caption: “{min(photo.captions, key=len)}”"),
        panel(draw_map(pixels, detector.view(pixels, [word]).maps[0], SIDE), f"2. The map of the word “{word}”"),
        panel(draw_marks(pixels, marks, SIDE), "3. Pseudo boxes: the outlines that fit the maps"),
        panel(detector.predict(new_photo, masks=True)[0].draw(), "4. The detector, on a photo with no caption"),
    ]
    sheet(panels, 2).save(Path(__file__).parents[1] / "docs/how-it-works.jpg", quality=88, subsampling=0)


if __name__ == "__main__":
    main(*sys.argv[1:])
