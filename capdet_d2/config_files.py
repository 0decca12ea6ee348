"""Reading and writing configs. Only safe YAML is read."""

import difflib
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import torch
import yaml
from detectron2.config import CfgNode, get_cfg

from capdet_d2.config import add_capdet_config
from capdet_d2.errors import CapdetError

SHIPPED = Path(str(resources.files("capdet_d2.configs")))
_ALWAYS_WRITTEN = ("VERSION", "MODEL.META_ARCHITECTURE")


class _Reader(CfgNode):
    """Reads files whose `_BASE_` may also be a shipped config's name."""

    @classmethod
    def _open_cfg(cls, filename: str) -> io.StringIO:
        path = Path(filename)
        content = yaml.safe_load(path.read_bytes()) or {}
        if bases := content.get("_BASE_"):
            is_list = isinstance(bases, list)
            content["_BASE_"] = [_base(name, path) for name in bases] if is_list else _base(bases, path)
        return io.StringIO(yaml.safe_dump(content))


def default_config() -> CfgNode:
    cfg = get_cfg()
    add_capdet_config(cfg)
    cfg.MODEL.DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
    return cfg


def load_config(
    source: str | Path = "default", overrides: Sequence[Any] = (), *, upgrade: Callable[[dict], dict] = dict
) -> CfgNode:
    """A YAML file or a shipped config's name, then KEY VALUE pairs. A file without `_BASE_` changes the default.

    `upgrade` converts the file's content, for a run of an earlier format.
    """
    path = _locate(str(source))
    cfg = default_config()
    try:
        content = yaml.safe_load(path.read_bytes()) or {}
        is_complete = "_BASE_" in content or "META_ARCHITECTURE" in content.get("MODEL", {})
        if not is_complete:
            cfg.merge_from_file(str(SHIPPED / "default.yaml"), allow_unsafe=False)
        if content:
            cfg.merge_from_other_cfg(CfgNode(upgrade(_Reader.load_yaml_with_base(str(path), allow_unsafe=False))))
    except KeyError as error:
        raise _unknown_key(str(error.args[0]).rpartition(" ")[2], cfg, f" in {path}") from None
    except (yaml.YAMLError, ValueError, AssertionError, AttributeError, TypeError, RecursionError) as error:
        raise CapdetError(f"Cannot use the config {path}: {error}") from None
    override(cfg, overrides)
    return cfg


def setting_pairs(settings: Sequence[Any] | Mapping[str, Any]) -> list[Any]:
    """Keys and values in turn, from a dict or from such a list."""
    if isinstance(settings, Mapping):
        return [part for pair in settings.items() for part in pair]
    if isinstance(settings, str) or not isinstance(settings, Sequence):
        raise CapdetError(f'Settings come as a dict, such as {{"MODEL.DEVICE": "cpu"}}, not {settings!r}.')
    return list(settings)


def override(cfg: CfgNode, pairs: Sequence[Any]) -> None:
    if len(pairs) % 2:
        given = " ".join(map(str, pairs))
        raise CapdetError(f"Settings come as KEY VALUE pairs, and one of these has no partner: {given}")
    current = dict(_leaves(cfg))
    for key, value in zip(pairs[::2], pairs[1::2], strict=True):
        if key not in current:
            raise _unknown_key(key, cfg)
        try:
            cfg.merge_from_list([key, _like(current[key], value)])
        except (ValueError, AssertionError):
            raise CapdetError(f"{key} cannot be {value!r}. It takes a value such as {current[key]!r}.") from None


def dump_config(cfg: CfgNode) -> str:
    """All of our keys, and those of Detectron2's that were changed, so that any version of it reads the result."""
    stock = dict(_leaves(get_cfg()))
    tree: dict[str, Any] = {}
    for key, value in _leaves(cfg):
        if key in _ALWAYS_WRITTEN or (key != "MODEL.DEVICE" and (key not in stock or stock[key] != value)):
            *parents, name = key.split(".")
            node = tree
            for parent in parents:
                node = node.setdefault(parent, {})
            node[name] = value
    return yaml.safe_dump(tree, default_flow_style=None)


def _like(current: Any, value: Any) -> Any:
    """Spellings that yacs refuses: 1 for 1.0, and true for True."""
    if isinstance(current, float) and isinstance(value, str | int):
        return float(value)
    return value.capitalize() if isinstance(current, bool) and isinstance(value, str) else value


def _base(name: str, child: Path) -> str:
    """The file beside `child`, or else the shipped config."""
    beside = child.parent / Path(name).expanduser()
    is_beside = beside.is_file() and not beside.samefile(child)
    return str((beside if is_beside else _shipped(name)).absolute())


def _locate(source: str) -> Path:
    return Path(source) if Path(source).is_file() else _shipped(source)


def _shipped(source: str) -> Path:
    name = source.removeprefix("configs/")
    for path in (SHIPPED / name, SHIPPED / f"{name}.yaml"):
        if path.is_file() and not Path(name).is_absolute():
            return path
    names = sorted(path.relative_to(SHIPPED).with_suffix("").as_posix() for path in SHIPPED.rglob("*.yaml"))
    raise CapdetError(f"There is no config {source}. Give a YAML file, or one of: {', '.join(names)}.")


def _leaves(node: CfgNode, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if isinstance(value, CfgNode):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _unknown_key(key: str, cfg: CfgNode, place: str = "") -> CapdetError:
    nearest = difflib.get_close_matches(str(key).upper(), dict(_leaves(cfg)), 1, cutoff=0)[0]
    return CapdetError(f"There is no setting {key}{place}. Did you mean {nearest}?")
