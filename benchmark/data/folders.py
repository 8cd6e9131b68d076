"""Image files in folders."""

from pathlib import Path


def image_files(root: Path) -> list[Path]:
    """Every image file under `root`, sorted, without hidden and system files."""
    return sorted(p for p in root.rglob("[!.]*") if p.suffix.lower() in (".jpg", ".jpeg", ".png"))
