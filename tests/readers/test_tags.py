import shutil
import struct
from pathlib import Path

import pytest
from PIL import Image

from capdet_d2.errors import CapdetError
from capdet_d2.readers import ReadOptions, read_collection

TAGS = {"1.jpg": ("hot dog", "café"), "2.jpg": ("hot dog",), "3.jpg": ()}


def xmp(keywords, key="subject"):
    items = "".join(f"<r:li>{word}</r:li>" for word in keywords)
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<r:Description xmlns:d="http://purl.org/dc/elements/1.1/"><d:creator><r:Seq><r:li>me</r:li></r:Seq>'
        f"</d:creator><d:{key}><r:Bag>{items}</r:Bag></d:{key}></r:Description></r:RDF></x:xmpmeta>"
    ).encode()


def iptc_segment(keywords, tag=b"\x19"):
    records = b"".join(b"\x1c\x02" + tag + struct.pack(">H", len(word.encode())) + word.encode() for word in keywords)
    block = b"Photoshop 3.0\x008BIM\x04\x04\x00\x00" + struct.pack(">I", len(records)) + records
    return b"\xff\xed" + struct.pack(">H", len(block) + 2) + block


def tags_in(images, **options):
    photos = read_collection(images, options=ReadOptions(keep_untagged=True, **options)).photos
    assert all(photo.tagged for photo in photos)
    return {photo.path.stem + ".jpg": photo.captions for photo in photos}


@pytest.mark.parametrize("suffix", [".jpg", ".webp", ".avif", ".tif", ".png"])
def test_xmp(images, add_photo, suffix):
    from PIL.PngImagePlugin import PngInfo

    for name, tags in TAGS.items():
        text = PngInfo()
        text.add_itxt("XML:com.adobe.xmp", xmp(tags).decode())
        add_photo(name.replace(".jpg", suffix), xmp=xmp(tags), pnginfo=text, tiffinfo={700: xmp(tags)})
    assert tags_in(images) == TAGS


def test_xmp_in_heic(images):
    shutil.copy(Path(__file__).parent / "heic/orientation-1.heic", images / "1.heic")
    assert tags_in(images) == {"1.jpg": ("square",)}


def exif(tag, value):
    fields = Image.Exif()
    fields[tag] = value
    return fields


@pytest.mark.parametrize("place", ["xmp", "iptc", "exif", "windows"])
def test_captions_inside_photos(add_photo, images, read, place):
    captions = {"trip/1.jpg": "Кошка на окне", "home/2.jpg": "A café", "home/3.jpg": "OLYMPUS DIGITAL CAMERA  "}
    for name, text in captions.items():
        options = {
            "xmp": {"xmp": xmp([text], "description")},
            "exif": {"exif": exif(270, text.encode())},
            "windows": {"exif": exif(40091, text.encode("utf-16-le") + bytes(2))},
        }
        path = add_photo(name, **options.get(place, {}))
        if place == "iptc":
            path.write_bytes(b"\xff\xd8" + iptc_segment([text], b"\x78") + path.read_bytes()[2:])
    assert read() == read(embedded_captions=True) == {"trip/1.jpg": ["Кошка на окне"], "home/2.jpg": ["A café"]}


def test_a_text_stamped_on_every_photo_is_no_caption(add_photo, read):
    for name in ("owl/1.jpg", "jay/2.jpg"):
        add_photo(name, exif=exif(270, "Shot by Birds Inc"))
    assert read() == {"owl/1.jpg": ["owl"], "jay/2.jpg": ["jay"]}


def test_xmp_beside_the_photo(images, add_photo):
    for name, tags in TAGS.items():
        add_photo(name).with_suffix(".xmp").write_bytes(xmp(tags))
    assert tags_in(images) == TAGS


def test_iptc(images, add_photo):
    for name, tags in TAGS.items():
        path = add_photo(name)
        path.write_bytes(b"\xff\xd8" + iptc_segment(tags) + path.read_bytes()[2:])
    assert tags_in(images) == TAGS


def test_folders(images, add_photo):
    for name, tags in TAGS.items():
        add_photo("/".join(["train", *tags, name]))
    assert tags_in(images) == TAGS


@pytest.mark.parametrize(
    ("text", "tags"),
    [
        ("file,hot dog,café\n1.jpg,1,1\n2.jpg,1,0\n3.jpg,0,0", False),
        ("id;file;hot dog;café;width\n0;1.jpg;TRUE;x;40\n1;2.jpg;yes;;40\n2;3.jpg;;no;40", False),
        ("file,hot dog,café\n1.jpg,1.00,1E+00\n2.jpg,1.00,0.0\n3.jpg,0,0\nTotal,2,1", False),
        ('file,keywords\n1.jpg,"hot dog, café"\n2.jpg,hot dog\n3.jpg,', False),
        ("file,label\n1.jpg,hot dog\n1.jpg,café\n2.jpg,hot dog\n2.jpg,hot dog\n3.jpg", False),
        ("file,caption\n1.jpg,hot dog;café\n2.jpg,hot dog\n3.jpg,", True),
    ],
)
def test_tables(images, add_photo, text, tags):
    for name in TAGS:
        add_photo(name)
    (images / "tags.csv").write_text(text, encoding="utf-8")
    assert tags_in(images, tags=tags) == TAGS


def test_folders_and_a_few_keywords_need_a_choice(images, add_photo):
    add_photo("cat/1.jpg", xmp=xmp(["holiday"]))
    add_photo("cat/2.jpg")
    add_photo("dog/3.jpg")
    with pytest.raises(CapdetError, match="--tags-from"):
        read_collection(images)
    assert tags_in(images, tags_from="folders") == {"1.jpg": ("cat",), "2.jpg": ("cat",), "3.jpg": ("dog",)}


def test_one_folder_is_not_a_tag(images, add_photo):
    add_photo("holiday/1.jpg")
    with pytest.raises(CapdetError, match="no captions or tags"):
        read_collection(images)
