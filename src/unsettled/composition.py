"""Hydra at the door: from YAML files and overrides to plain values, within limits."""

import io
import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import omegaconf.base
import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigResult
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from omegaconf.grammar_parser import parse

from unsettled.errors import InputError
from unsettled.store.records import reading

MAX_BYTES = 256 << 10
MAX_VALUES = 20_000  # in one file, with its aliases expanded
MAX_NESTING = 32
MAX_REFERENCES = 2_000  # ${...} followed in all

# Hydra would read 2027_01 as the number 202701, and 1.10 as 1.1: another folder.
_NAMES = ("storage.root", "experiment.name", "experiment.traces_from", "certify.folder")

_PACKAGE = Path(__file__).parent
# A wheel carries conf/ inside the package; a checkout keeps it at the top.
BUILT_IN = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"


def compose(overrides: Sequence[str], config_dir: str | Path | None) -> Any:
    # `hydra.compose` would need global state, and would let a built-in file shadow the user's.
    search_path = create_config_search_path(f"file://{BUILT_IN}")
    if config_dir is not None:
        if not (folder := Path(config_dir).expanduser()).is_dir():
            raise InputError(f"--config-dir {config_dir} is not a folder")
        SourcesRegistry.instance().register(_UsersFiles)
        search_path.prepend("user", f"user://{folder.resolve()}")
    try:
        with _counting_references():
            loader = ConfigLoaderImpl(search_path)
            composed = loader.load_configuration("config", list(map(_quote, overrides)), RunMode.RUN, False)
            OmegaConf.set_struct(composed, False)
            del composed["hydra"]
            return OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    except (HydraException, OmegaConfBaseException, ValueError, RecursionError) as error:
        reason = re.split(r"\n(?:To append|Config search path|See https|\s+full_key)", str(error))[0].strip()
        unknown = re.fullmatch(r"Could not override '(.*)'\.", reason)
        raise InputError(
            f"bad configuration: {f'{unknown[1]}: unknown key' if unknown else reason}"
        ) from error


class _UsersFiles(FileConfigSource):
    @staticmethod
    def scheme() -> str:
        return "user"

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        with reading(path):
            if path.stat().st_size > MAX_BYTES:
                raise InputError(f"{path} is larger than {MAX_BYTES >> 10} KiB")
            text = path.read_text(encoding="utf-8-sig")
        try:
            _check_shape(text)
            content = OmegaConf.load(io.StringIO(text))
        except (yaml.YAMLError, OmegaConfBaseException, ValueError) as error:
            raise InputError(f"{path}: {' '.join(str(error).split())}") from error
        return ConfigResult(self.provider, f"user://{self.path}", content, self._get_header_dict(text))


def _check_shape(text: str) -> None:
    """Counts as it parses, so that a few aliases cannot grow into more than memory holds."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []  # each collection's anchor, and the count before it
    count = 0
    for event in yaml.parse(text):
        if isinstance(event, yaml.NodeEvent) and not opened and not isinstance(event, yaml.MappingStartEvent):
            raise ValueError("expected keys and values")
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
            sizes[event.anchor] = MAX_VALUES  # an alias inside its own anchor has no end
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = count - before
        count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > MAX_NESTING:
            raise ValueError(f"nested more than {MAX_NESTING} deep")
        if count > MAX_VALUES:
            raise ValueError(f"more than {MAX_VALUES:,} values")


@contextmanager
def _counting_references() -> Iterator[None]:
    """OmegaConf parses a value each time it follows a reference to it, and has no limit of its own."""
    followed = itertools.count()

    def counted(value: str) -> Any:
        if next(followed) > MAX_REFERENCES:
            raise ValueError(f"more than {MAX_REFERENCES:,} references to follow")
        return parse(value)

    with patch.object(omegaconf.base, "parse", counted):
        yield


def _quote(override: str) -> str:
    """Hydra's grammar refuses many characters of ordinary paths and sentences. Quote such values."""
    key, equals, value = override.partition("=")
    plain = r"[A-Za-z][\w./:-]*" if key in _NAMES else r"[\w./:+,-]*"
    if not equals or re.fullmatch(rf"{plain}|[\[{{'\"$].*", value, re.ASCII | re.DOTALL):
        return override
    return f"{key}='" + re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + ("\\'" if m[2] else ""), value) + "'"
