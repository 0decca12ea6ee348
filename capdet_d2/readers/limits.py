"""Limits on input, set well above real use. docs/inputs.md states them."""

MAX_PIXELS = 175_000_000  # Just below the size at which Pillow itself refuses a photo.
MAX_CAPTION_CHARACTERS = 20_000
MAX_CLASSES = 10_000
MAX_CLASS_NAME_CHARACTERS = 200
MAX_TEXT_FILE_BYTES = 2 * 1024**3
MAX_WORKBOOK_BYTES = 256 * 1024**2
MAX_SIDECAR_BYTES = 8 * 1024**2
MAX_SHARD_MEMBER_BYTES = 512 * 1024**2
