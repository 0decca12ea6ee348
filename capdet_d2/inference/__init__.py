"""The one path from pixels to boxes. Nothing here imports training."""
